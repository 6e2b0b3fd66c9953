"""Keeps the statements of TPC-DS through batches that change facts and dimensions, against computing them anew.

The queries are not ours to publish. Give a folder that has them as q1.sql and so on, in Spark's dialect.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import lakehouse as lh
from benchmarks.sides.harness import scratch_lake
from benchmarks.tpch import START, Fallbacks, batch, catch_up
from lakehouse.home import home, landing
from lakehouse.operations.explain import explain
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.view import View
from lakehouse.sql.parsing import parse, span_of

# A row's lot falls by the first column of its key, so a sale and its return come and go together.
# The key of a dimension is its first column.
KEYS = {
    "store_sales": ["ss_ticket_number", "ss_item_sk"],
    "store_returns": ["sr_ticket_number", "sr_item_sk"],
    "catalog_sales": ["cs_order_number", "cs_item_sk"],
    "catalog_returns": ["cr_order_number", "cr_item_sk"],
    "web_sales": ["ws_order_number", "ws_item_sk"],
    "web_returns": ["wr_order_number", "wr_item_sk"],
    "inventory": ["inv_item_sk", "inv_date_sk", "inv_warehouse_sk"],
}
UPDATES = {
    "item": {"i_current_price": "i_current_price / 2", "i_category": "'Books'"},
    "customer": {"c_current_addr_sk": "c_current_addr_sk + 1"},
    "customer_address": {"ca_state": "'TN'"},
    "store_sales": {"ss_quantity": "ss_quantity + 1"},
}
LOTS, MAX_BATCHES = 1000, 100


class Database:
    """All tables, as logs of changes. A batch adds one lot in a thousand to each, deletes one, and may update one."""

    def __init__(self, spark: SparkSession, scale: float, batches: int) -> None:
        folder, generator = home() / "generated", Path(sys.executable).with_name("tpcgen-cli")
        subprocess.run([generator, "tpcds", "parquet", "-s", str(scale), f"--output-dir={folder}"], check=True)
        paths = (path for path in sorted(folder.glob("*.parquet")) if path.stem != "dbgen_version")
        self._rows = {path.stem: spark.read.parquet(str(path)) for path in paths}
        self.tables: dict[str, lh.Table] = {}
        for name, rows in self._rows.items():
            schema = self._land(name, 0, self._in_lots(name, f">= {batches}").withColumn("is_deleted", F.lit(False)))
            log = lh.source(f"raw.{name}", lh.Files(name), schema=schema, event_time="changed_at")
            key = KEYS.get(name, rows.columns[:1])
            self.tables[name] = lh.latest(f"tpcds.{name}", log, key=key, deleted_when="is_deleted")

    def change(self, number: int) -> None:
        for name, rows in self._rows.items():
            came, went = (self._in_lots(name, f"= {lot}") for lot in (number, MAX_BATCHES + number))
            if name in UPDATES:
                values = {
                    column: F.expr(sql).cast(rows.schema[column].dataType) for column, sql in UPDATES[name].items()
                }
                came = came.union(self._in_lots(name, f"= {2 * MAX_BATCHES + number}").withColumns(values))
            changes = came.withColumn("is_deleted", F.lit(False)).union(went.withColumn("is_deleted", F.lit(True)))
            self._land(name, number + 1, changes.repartition(1))

    def _in_lots(self, name: str, test: str) -> DataFrame:
        rows = self._rows[name]
        return rows.where(f"pmod(xxhash64({KEYS.get(name, rows.columns)[0]}), {LOTS}) {test}")

    def _land(self, name: str, version: int, rows: DataFrame) -> StructType:
        rows = rows.withColumn("changed_at", F.lit(START + timedelta(seconds=version)))
        rows.write.parquet(str(landing() / name / f"{version:03}"))
        return rows.schema


def statements(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.glob("q*.sql"), key=lambda path: (len(path.stem), path.stem)):
        texts = [text.strip() for text in re.sub(r"(?m)^\s*--.*", "", path.read_text()).split(";") if text.strip()]
        for letter, text in zip("ab", texts, strict=False):
            yield (path.stem + letter if len(texts) > 1 else path.stem), text


def with_distinct_names(sql: str, names: Sequence[str]) -> str:
    """No table can have two columns of one name, so the later one gets an alias."""
    parsed, lowered = parse(sql), [name.lower() for name in names]
    repeated = [index for index, name in enumerate(lowered) if name in lowered[:index]]
    items = [(index, parsed.tree.expressions[index]) for index in repeated]
    return parsed.between((0, len(sql)), [(span_of(item), f"{parsed.of(item)} AS c{index}") for index, item in items])


def with_ties_broken(sql: str, width: int) -> str:
    """Spells out the order that the docs promise for a LIMIT."""
    if not (limit := re.search(r"(?i)\blimit\s+\d+\s*$", sql)):
        return sql
    positions = ", ".join(str(index + 1) for index in range(width))
    return f"{sql[: limit.start()]} {',' if parse(sql).tree.args.get('order') else 'ORDER BY'} {positions} {limit[0]}"


def anew(spark: SparkSession, table: lh.Table, sql: str) -> tuple[float, bool]:
    """The seconds of writing the plain query to a table, and whether that has the same rows."""
    started = time.monotonic()
    spark.sql(sql).writeTo(f"{table.name}_anew").createOrReplace()
    seconds = time.monotonic() - started
    kept, plain = (_values(name) for name in (table.name, f"{table.name}_anew"))
    return seconds, len(kept) == len(plain) and all(map(_is_close, kept, plain))


def _values(name: str) -> list[Any]:
    rows = [list(row.values()) for row in lh.Lake().catalog().load_table(name).scan().to_arrow().to_pylist()]
    rows.sort(key=lambda row: [(isinstance(v, float), f"{v:.6g}" if isinstance(v, float) else str(v)) for v in row])
    return [value for row in rows for value in row]


def _is_close(one: Any, other: Any) -> bool:
    are_floats = isinstance(one, float) and isinstance(other, float)
    return math.isclose(one, other, rel_tol=1e-9) if are_floats else bool(one == other)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--batches", type=int, default=2, choices=range(2, MAX_BATCHES), metavar="COUNT")
    parser.add_argument("--queries", nargs="+", metavar="NAME", help="Such as q3 q14a. By default all.")
    settings = parser.parse_args()
    texts = {name: sql for name, sql in statements(settings.folder) if name in (settings.queries or [name])}
    if not texts:
        raise SystemExit(f"{settings.folder} has no such file as q1.sql.")
    with scratch_lake() as spark:
        database, resources, tables = Database(spark, settings.scale, settings.batches), default_resources({}), {}
        pipeline = lh.Pipeline(database.tables.values(), start=START)
        context = open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"])

        def take_in() -> None:
            catch_up(context, pipeline.tables)
            for name in database.tables:
                spark.sql(f"REFRESH TABLE tpcds.{name}")
                spark.table(f"tpcds.{name}").createOrReplaceTempView(name)

        take_in()
        for name, text in texts.items():
            sql = with_distinct_names(text, columns := spark.sql(text).columns)
            tables[lh.query(f"kept.{name}", sql, inputs=database.tables)] = with_ties_broken(sql, len(columns))
        catch_up(context, list(tables))
        kept, plain, wrong, fallbacks = defaultdict(list), defaultdict(list), set(), Fallbacks()
        for number in range(settings.batches):
            database.change(number)
            take_in()
            for table, sql in tables.items():
                kept[table].append(batch(context, table))
                seconds, is_equal = anew(spark, table, sql)
                plain[table].append(seconds)
                wrong |= set() if is_equal else {table.name}
                verdict = "" if is_equal else ", DIFFERENT"
                print(f"{table.name}: {kept[table][-1]:.2f} s, {seconds:.2f} s anew{verdict}", file=sys.stderr)
        plans = {table: explain(View.of(context, [table]), table) for table in tables}
    # The first batch makes the copies for look-ups.
    medians = {table: (median(kept[table][1:]), median(plain[table][1:])) for table in tables}
    result = {
        "statements": len(tables),
        "equal": len(tables) - len(wrong),
        "incremental": sum(plan.incremental for plan in plans.values()),
        "followed_in_every_batch": sum(not fallbacks.tables[table.name] for table in tables),
        "speedup_over_full": round(geometric_mean(whole / followed for followed, whole in medians.values()), 2),
        "queries": {
            table.name: {
                "strategy": plans[table].strategy,
                "batch": round(followed, 2),
                "full": round(whole, 2),
                "batches_in_full": fallbacks.tables[table.name],
            }
            for table, (followed, whole) in medians.items()
        },
    }
    print(json.dumps(result))
    if wrong:
        raise SystemExit(f"These differ from the plain query: {', '.join(sorted(wrong))}")


if __name__ == "__main__":
    main()
