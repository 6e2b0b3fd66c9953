"""Some models stay with dagster-dbt, in the same asset graph."""

import json

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, build_dbt_asset_specs
from dbt.cli.main import dbtRunner

import lakehouse as lh
from tests.support.dbt_projects import compiled, run, write

PROPERTIES = """
groups: [{name: finance, owner: {email: finance@example.com}}]
models:
  - name: moved
    description: Moved over.
    config: {group: finance, tags: [hourly], schema: marts, materialized: table}
    columns: [{name: n, description: A count.}]
  - name: staged
    config: {meta: {dagster: {asset_key: [their, key]}}}
"""
FILES = {
    "models/properties.yml": PROPERTIES,
    "stays": "{{ config(materialized='table') }} select 1 as id",
    "staged": "select * from {{ ref('stays') }}",
    "inlined": "{{ config(materialized='ephemeral') }} select * from {{ ref('staged') }}",
    "moved": "select count(*) as n from {{ ref('inlined') }}",
    "report": "select * from {{ ref('moved') }}",
}


def manifest_of(folder):
    output = {"type": "spark", "method": "session", "host": "127.0.0.1", "schema": "shop"}
    (folder / "profiles.yml").write_text(json.dumps({"theirs": {"target": "prod", "outputs": {"prod": output}}}))
    places = [f"--{name}-dir={folder}" for name in ("project", "profiles")]
    assert dbtRunner().invoke(["parse", *places, "--no-send-anonymous-usage-stats", "--no-version-check"]).success
    return json.loads((folder / "target/manifest.json").read_text())


def test_a_model_that_moves_keeps_its_key_and_its_place_in_the_graph(lake, tmp_path):
    manifest = manifest_of(folder := write(tmp_path / "project", FILES))
    lake.sql("CREATE NAMESPACE lake.shop")
    lake.sql("CREATE TABLE lake.shop.stays AS SELECT 1 AS id")
    _, models = compiled(lake, folder, select="moved")
    theirs = build_dbt_asset_specs(manifest=manifest, exclude="moved")
    merged = dg.Definitions.merge(lh.definitions(models, start="2026-01-01"), dg.Definitions(assets=theirs))
    dg.Definitions.validate_loadable(merged)

    graph, key = merged.resolve_asset_graph(), dg.AssetKey(["marts", "moved"])
    before = DagsterDbtTranslator().get_asset_spec(manifest, "model.shop.moved", None)
    own = graph.get(key)
    assert (own.key, own.group_name, own.owners, own.tags["hourly"]) == (before.key, "finance", before.owners, "")
    assert (own.is_materializable, own.description, own.child_keys) == (True, "Moved over.", {dg.AssetKey("report")})
    assert graph.get_ancestor_asset_keys(key) >= {dg.AssetKey(["their", "key"]), dg.AssetKey("stays")}
    run(lake, models)
    assert lake.rows("shop_marts.moved", "n") == {1: 1}
    assert lake.iceberg("shop_marts.moved").schema().find_field("n").doc == "A count."
