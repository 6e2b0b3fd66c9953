"""How likely an impression is to be played: a logistic model that learns from each hour once it is complete.

Every hour gives one version, a row of `models.play_probability`. That table is also all the trainer's state.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import dagster as dg
import pyarrow as pa
from pyiceberg.expressions import EqualTo, Reference
from pyiceberg.expressions.literals import literal
from pyiceberg.table import Table
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import lakehouse as lh
from assets.features import examples as training_set

TABLE = "models.play_probability"

_MAX_EXAMPLES = 200_000  # an hour's sample, which must fit in this process
_TIME = pa.timestamp("us", "UTC")
_SCHEMA = pa.schema(
    {
        "version": pa.int64(),
        "snapshot": pa.int64(),
        "learned_from": _TIME,
        "learned_to": _TIME,
        "examples": pa.int64(),
        "examples_so_far": pa.int64(),
        "plays_so_far": pa.int64(),
        "log_loss": pa.float64(),
        "baseline_log_loss": pa.float64(),
        "intercept": pa.float64(),
        "weights": pa.map_(pa.string(), pa.float64()),
    }
)

Impression = Mapping[str, Any]


@dataclass(frozen=True)
class Model:
    version: int
    snapshot: int | None
    """Of features.examples."""

    learned_from: datetime
    learned_to: datetime
    examples: int
    examples_so_far: int
    plays_so_far: int
    log_loss: float | None
    """On this hour, before learning from it: the model had not yet seen it. Lower is better."""

    baseline_log_loss: float | None
    """The same for always answering with the rate of all earlier hours."""

    intercept: float
    weights: Mapping[str, float]

    def predict(self, impression: Impression) -> float:
        """From `title_id`, `genre`, `device`, `trend` and `profile_plays`. Any may be missing."""
        score = self.intercept + sum(self.weights.get(name, 0) * value for name, value in _features(impression).items())
        return 1 / (1 + math.exp(-score))


def load(lake: lh.Lake, version: int | None = None) -> Model:
    """The latest version, or an earlier one."""
    table = _table(lake)
    if version is None:
        version = _last_version(table)
    for row in table.scan(EqualTo(term=Reference("version"), value=literal(version))).to_arrow().to_pylist():
        return Model(**row | {"weights": dict(row["weights"])})
    raise LookupError(f"{TABLE} has no version {version}." if version else f"{TABLE} has no version yet.")


def hours_to_learn(lake: lh.Lake) -> list[tuple[datetime, datetime]]:
    return list(_hours(lake.pin(training_set), _latest(lake)))


def train(lake: lh.Lake, spark: SparkSession) -> Iterator[Model]:
    """Commits a version for each hour that has become complete."""
    # Loaded first: if another run adds a version from here on, our append fails instead of repeating it.
    table = _table(lake)
    model, labelled = _latest(lake), lake.pin(training_set)
    for start, end in _hours(labelled, model):
        assert labelled is not None
        model = _learn(model, _sample(labelled.read(spark, start, end)), labelled.snapshot_id, start, end)
        row = asdict(model) | {"weights": list(model.weights.items())}
        table.append(pa.Table.from_pylist([row], _SCHEMA), {"version": str(model.version)})
        yield model


@dg.asset(
    key=TABLE.split("."),
    deps=[training_set.asset_key],
    group_name="models",
    kinds={"iceberg", "scikitlearn"},
    description=__doc__,
    required_resource_keys={"lake", "pyspark"},
)
def play_probability(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    lake = context.resources.lake
    if hours_to_learn(lake):
        for model in train(lake, context.resources.pyspark.spark_session):
            context.log.info(f"Version {model.version} learned from {model.examples:,} impressions.")
    scores = _table(lake).scan(selected_fields=("version", "log_loss", "baseline_log_loss")).to_arrow()
    rows = scores.sort_by("version").to_pylist()
    scored = [(f"version {row['version']}", row["log_loss"]) for row in rows if row["log_loss"] is not None]
    latest = {name: value for name, value in rows[-1].items() if value is not None} if rows else {}
    return dg.MaterializeResult(
        metadata={"dagster/row_count": len(rows), **latest, "log_loss by version": lh.chart(scored)}
    )


def _hours(labelled: lh.Pinned | None, last: Model | None) -> Iterator[tuple[datetime, datetime]]:
    if labelled:
        yield from labelled.complete_partitions(since=last.learned_to if last else None)


def _sample(rows: DataFrame) -> list[Impression]:
    """The same sample in the same order every time, so that a restart gives the same weights."""
    rows = rows.orderBy(F.xxhash64("impression_id", "event_time"), "impression_id").limit(_MAX_EXAMPLES)
    trend, played = F.col("share").alias("trend"), F.col("playback_id").isNotNull().alias("played")
    return [
        row.asDict() for row in rows.select("title_id", "genre", "device", "profile_plays", trend, played).collect()
    ]


def _features(impression: Impression) -> dict[str, float]:
    title, genre, device = (impression.get(name) for name in ("title_id", "genre", "device"))
    numbers = {"trend": impression.get("trend") or 0, "has just played": bool(impression.get("profile_plays"))}
    return {f"title={title}": 1, f"{genre} on {device}": 1, **{name: float(value) for name, value in numbers.items()}}


def _learn(
    last: Model | None, examples: list[Impression], snapshot: int | None, start: datetime, end: datetime
) -> Model:
    # Imported here, because it takes a second and only training needs it.
    import numpy as np
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import SGDClassifier
    from sklearn.metrics import log_loss

    played, vectorizer = [example["played"] for example in examples], DictVectorizer()
    matrix = vectorizer.fit_transform(map(_features, examples))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    weights, names, classes = dict(last.weights) if last else {}, vectorizer.feature_names_, [False, True]

    learner = SGDClassifier(loss="log_loss", penalty=None, learning_rate="constant", eta0=0.02, shuffle=False)
    learner.coef_ = np.array([[weights.get(name, 0.0) for name in names]])
    learner.intercept_ = np.array([last.intercept if last else 0.0])
    learner.partial_fit(matrix, played, classes=classes)

    def loss(predictions: list[float]) -> float:
        return float(log_loss(played, predictions, labels=classes))

    return Model(
        version=last.version + 1 if last else 1,
        snapshot=snapshot,
        learned_from=start,
        learned_to=end,
        examples=len(examples),
        examples_so_far=len(examples) + (last.examples_so_far if last else 0),
        plays_so_far=sum(played) + (last.plays_so_far if last else 0),
        log_loss=loss([last.predict(example) for example in examples]) if last else None,
        baseline_log_loss=loss([last.plays_so_far / last.examples_so_far] * len(examples)) if last else None,
        intercept=float(learner.intercept_[0]),
        weights=weights | dict(zip(names, map(float, learner.coef_[0]), strict=True)),
    )


def _last_version(table: Table) -> int:
    """The sensor asks often, so it comes from the last commit unless that was someone's deletion."""
    head = table.current_snapshot()
    if noted := head and head.summary and head.summary["version"]:
        return int(str(noted))
    return int(max(table.scan(selected_fields=("version",)).to_arrow()["version"].to_pylist(), default=0))


def _latest(lake: lh.Lake) -> Model | None:
    try:
        return load(lake)
    except LookupError:
        return None


def _table(lake: lh.Lake) -> Table:
    catalog = lake.catalog()
    if not catalog.table_exists(TABLE):
        if not catalog.namespace_exists(namespace := TABLE.split(".")[0]):  # The role may not be allowed to create one.
            catalog.create_namespace_if_not_exists(namespace)
        # With retries, an append would go on top of another run's.
        properties = {"commit.retry.num-retries": "0", "commit.manifest-merge.enabled": "true"}
        catalog.create_table_if_not_exists(TABLE, _SCHEMA, properties=properties)
    return catalog.load_table(TABLE)
