import math

import dagster as dg
import pytest
from dagster_pyspark import LazyPySparkResource
from pyiceberg.exceptions import CommitFailedException

import lakehouse as lh
from assets import model
from assets.features import examples
from lakehouse.demo.traffic import Traffic
from tests.support.lake import at


def test_the_model_beats_the_baseline_and_is_the_same_however_often_it_is_stopped(lake, spark):
    traffic, resource = Traffic(lake.home / "landing", seed=1, start=at(0).timestamp()), lh.Lake()
    traffic.land_titles()
    traffic.land_until(at(10, 30).timestamp(), rate=1)
    lake.run(examples)
    assert model.hours_to_learn(resource) == [(at(n), at(n + 1)) for n in range(4)]  # the others may yet be played

    unbroken = list(model.train(resource, spark))
    assert [(m.version, m.learned_from) for m in unbroken] == [(n + 1, at(n)) for n in range(4)]
    assert {m.snapshot for m in unbroken} == {lake.iceberg(examples).current_snapshot().snapshot_id}
    assert all(m.log_loss < m.baseline_log_loss - 0.01 for m in unbroken[2:])
    assert unbroken[3].baseline_log_loss == pytest.approx(-(math.log(0.25) / 4 + math.log(0.75) * 3 / 4), abs=0.02)
    # The traffic plays the first title one time in twenty, and the last nine times.
    first, last = ({"title_id": t, "genre": g, "device": "tv"} for t, g in (("t00", "comedy"), ("t39", "thriller")))
    assert model.load(resource).predict(first) < 0.15 < 0.33 < model.load(resource).predict(last)
    assert model.load(resource, version=2) == unbroken[1]
    assert list(model.train(resource, spark)) == []

    lake.sql("DELETE FROM lake.models.play_probability WHERE version > 1")
    overtaken = model.train(resource, spark)
    next(overtaken)
    next(model.train(resource, spark))  # a run that goes no further than one version
    with pytest.raises(CommitFailedException):
        next(overtaken)
    resources = {"lake": resource, "pyspark": LazyPySparkResource(spark_config=lh.spark_config())}
    (shown,) = dg.materialize([model.play_probability], resources=resources).get_asset_materialization_events()
    assert lake.rows(model.TABLE, "version") == dict.fromkeys([1, 2, 3, 4], 1)
    assert model.load(resource) == unbroken[3]
    assert shown.materialization.metadata["log_loss by version"].value.startswith("![chart](data:image/svg")
