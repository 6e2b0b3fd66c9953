"""The daily loop with a dbt project."""

import json
import subprocess
import sys

from tests.support.command import lakehouse
from tests.support.dbt_projects import write
from tests.support.lake import at, row

DEFINITIONS = """
import lakehouse as lh
log = lh.source("raw.log", lh.Files("log"), schema="id string, key string, t timestamp", event_time="t")
models = lh.dbt("project", sources=[log])
wide = lh.view("own.wide", "SELECT * FROM p", inputs={"p": models["pivoted"]})
defs = lh.definitions([*models, wide], start="2026-03-01")
"""
PIVOT = """{{ config(materialized='table') }}
{% set found = run_query('select distinct key from ' ~ ref('staged')) %}
select count(*) as n
{% for key in (found.columns[0].values() if execute else []) %}, count_if(key = '{{ key }}') as {{ key }} {% endfor %}
from {{ ref('staged') }}
"""
FILES = {
    "models/sources.yml": "sources: [{name: raw, tables: [{name: log}]}]",
    "staged": "select * from {{ source('raw', 'log') }}",
    "pivoted": PIVOT,
    "other": "{{ config(materialized='table') }} select 1 as one",
}


def test_a_project_is_compiled_run_in_part_and_compiled_again_when_an_answer_changes(lake, tmp_path):
    (tmp_path / "definitions.py").write_text(DEFINITIONS)
    write(tmp_path / "project", FILES)
    assert "Run: lakehouse dbt compile" in lakehouse("run", cwd=tmp_path, code=1).stderr
    listed = map(json.loads, lakehouse("dbt", "compile", "--json", "--check", cwd=tmp_path).stdout.splitlines())
    kept = {each["name"]: each["kept"] for each in listed}
    assert kept == {"staged": "view", "pivoted": "incremental", "other": "incremental"}
    assert lake.store.catalog.list_namespaces() == []

    lake.land("log", [row("1", at(1), "b"), row("2", at(1), "a"), row("3", at(1), "a")])
    assert "Compiling again" in lakehouse("run", "--select", "staged+", cwd=tmp_path).stderr
    assert lake.iceberg("shop.pivoted").scan().to_arrow().to_pylist() == [{"n": 3, "a": 2, "b": 1}]
    assert not lake.store.catalog.table_exists("shop.other")

    write(tmp_path / "project", {"pivoted": PIVOT.replace("count(*)", "count(*) + 1"), "other": "select\nnope"})
    assert (
        "other is left out. models/other.sql:2" in lakehouse("dbt", "compile", "--check", cwd=tmp_path, code=1).stderr
    )
    planned = lakehouse("plan", "--check", cwd=tmp_path)
    assert "models/pivoted.sql" in planned.stdout
    assert "other is left out" in planned.stderr
    assert "1 added, 1 removed" in lakehouse("preview", "pivoted", "--all", cwd=tmp_path).stdout
    assert "models/pivoted.sql" in lakehouse("explain", "pivoted", cwd=tmp_path).stdout

    imported = "import sys, definitions; print([name for name in sys.modules if name.startswith('dbt')])"
    assert subprocess.run([sys.executable, "-c", imported], cwd=tmp_path, capture_output=True).stdout == b"[]\n"
