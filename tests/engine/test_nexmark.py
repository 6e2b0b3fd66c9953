"""The Nexmark queries, kept through batches, equal their batch answers. It needs cargo, for the generator."""

import pyarrow as pa
import pytest

import lakehouse as lh
from lakehouse.operations.explain import explain
from lakehouse.planning.inputs import Limits
from lakehouse.spark.comparing.difference import difference, samples
from tests.support.lake import parquet
from tests.support.nexmark import QUERIES, SCHEMAS, generated


@pytest.mark.long
def test_the_nexmark_queries_equal_their_batch_answers(lake, spark, caplog):
    lake.context.limits = Limits(tiny_bytes=0)  # or so few events would be computed whole
    inputs = {
        name: lh.source(f"raw.{name}", lh.Files(name), schema=schema, event_time="date_time", watermark_delay="1s")
        for name, schema in SCHEMAS.items()
    }
    inputs["side"] = lh.reference("raw.side", lh.Files("side"), schema="key long, value string", key="key")
    tables = {lh.query(f"nexmark.q{number}", sql, inputs=inputs): sql for number, sql in QUERIES.items()}
    batches = generated(100_000, batches=4)
    batches[0]["side"] = [{"key": key, "value": str(key)} for key in range(10_000)]
    for batch in batches:
        for name, rows in batch.items():
            lake.land(name, parquet(**pa.Table.from_pylist(rows).to_pydict()), f"{id(rows)}.parquet")
        lake.run(*tables)
    lake.run(*tables, complete=True)

    for name in inputs:
        spark.read.parquet(str(lake.home / "landing" / name)).createOrReplaceTempView(name)
    for table, sql in tables.items():
        stored = spark.createDataFrame(lake.iceberg(table).scan().to_arrow())
        assert samples(difference(stored, spark.sql(sql))) == [], table.name
        assert not stored.isEmpty()
    assert [table.name for table in tables if not explain(lake.view(table), table).incremental] == []
    assert "computed in full" not in caplog.text
