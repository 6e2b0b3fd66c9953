"""A dbt project's models, seeds and tests, against what dbt itself builds."""

import json
import random
import runpy
import shutil
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest

import lakehouse as lh
from lakehouse.dbt_projects.project import omissions
from lakehouse.dbt_projects.staleness import why_stale
from lakehouse.operations.checks import failures_in
from lakehouse.operations.status import warnings_about_code
from lakehouse.planning.inputs import Limits
from tests.support.command import ROOT, lakehouse
from tests.support.dbt_builds import ChangingSeeds, built_by_dbt, difference, run_dbt
from tests.support.dbt_projects import compiled, run, write
from tests.support.lake import at, events, row

PAYMENTS = {"seeds/payments.csv": "id,method,cents\n1,card,10\n2,cash,20\n3,card,30\n"}
SOURCES = {"models/sources.yml": "sources: [{name: raw, tables: [{name: log}, {name: theirs}]}]"}


def require_same_as_dbts(lake, spark, folder, schema, *arguments):
    """Returns how many tables were compared."""
    dbts = lh.Lake().attach(spark)
    dbts.catalog.setCurrentCatalog("spark_catalog")
    results = run_dbt(dbts, folder, schema, "build", "--full-refresh", *arguments)
    assert {result.status for result in results} <= {"success", "pass", "warn"}
    stored = list(filter(lake.store.catalog.table_exists, built_by_dbt(results)))
    assert {name: difference(dbts.table(f"lake.{name}"), dbts.table(name)) for name in stored} == dict.fromkeys(stored)
    return len(stored)


@pytest.mark.long
def test_the_example_equals_what_dbt_builds_through_changes(lake, spark, tmp_path):
    example = shutil.copytree(ROOT / "examples/dbt", tmp_path / "dbt", ignore=shutil.ignore_patterns("target", ".*"))
    declarations = (example / "definitions.py").read_text().partition("models =")[0]
    exec(declarations, names := {})
    shop = runpy.run_path(str(example / "run.py"))["Shop"](lake.home / "landing")
    shop.open(orders=300)
    lake.context.limits = Limits(tiny_bytes=0)
    _, models = compiled(lake, example / "analytics", sources=[names["orders"], names["customers"]])
    for _ in range(3):
        run(lake, models)
        shop.trade()
    dbts = lh.Lake().attach(spark)
    dbts.sql("CREATE SCHEMA spark_catalog.shop")
    for name in ("orders", "customers"):
        columns = ", ".join(column for column in dbts.table(f"shop.{name}").columns if column[0] != "_")
        dbts.sql(f"CREATE VIEW spark_catalog.shop.{name} AS SELECT {columns} FROM lake.shop.{name}")
    assert require_same_as_dbts(lake, spark, example / "analytics", "analytics", "--exclude", "customer_countries") > 10


def test_models_and_seeds_equal_what_dbt_builds_through_changes_and_an_edit(lake, spark, tmp_path):
    days = (
        f"{n},2026-03-0{n % 4 + 1},{'true' if n % 2 else 'False'},{n / 4},{['', 'NULL', ' a, b'][n % 3]}"
        for n in range(9)
    )
    folder = write(
        tmp_path / "project",
        {
            "seeds/sales.csv": "id,day,is_paid,price,the note\n" + "\n".join(days).replace(" a, b", '" a, b"') + "\n",
            "macros/twice.sql": "{% macro twice(x) %}{{ x }} * {{ var('factor', 2) }} -- doubled\n{% endmacro %}",
            "paid": "{{ config(materialized='ephemeral') }} select * from {{ ref('sales') }} where is_paid",
            "priced": """select /*+ REPARTITION(1) */ id, day, {{ twice('price') }} as price, `the note`
                from {{ ref('paid') }}""",
            "days": """{{ config(materialized='incremental', incremental_strategy='insert_overwrite', alias='daily') }}
                select day, sum(price) as price, count(`the note`) as notes from {{ ref('priced') }}
                {% if is_incremental() %} where day > (select max(day) from {{ this }}) {% endif %} group by day""",
        },
    )
    lake.context.limits, schema = Limits(tiny_bytes=0), f"s{random.SystemRandom().getrandbits(32)}"
    seeds = ChangingSeeds([folder / "seeds/sales.csv"], random.Random(1))
    _, models = compiled(lake, folder, schema=schema)
    for _ in range(2):
        seeds.change()
        run(lake, models)
    assert require_same_as_dbts(lake, spark, folder, schema) == 2

    write(folder, {"paid": "select * from {{ ref('sales') }} where not is_paid"})
    write(folder, {"seeds/sales.csv": "id,day,is_paid,price,the note\na1,2026-03-01 09:00:00,false,2,x\n"})
    with pytest.raises(lh.LakehouseError, match=r"models/paid\.sql has changed .* Run: lakehouse dbt compile"):
        lh.dbt(folder, schema=schema)
    run(lake, compiled(lake, folder, schema=schema)[1])
    assert require_same_as_dbts(lake, spark, folder, schema) == 2


def test_an_edited_seed_gets_the_types_and_the_nulls_that_dbt_gives_it(lake, tmp_path):
    folder = write(tmp_path / "project", {"seeds/sales.csv": "id,cents\n1,10\n2,NULL\n,\n3,$5\n"})
    (tmp_path / "definitions.py").write_text(
        'import lakehouse as lh\ndefs = lh.definitions(lh.dbt("project"), start="2026-01-01")'
    )
    run(lake, compiled(lake, folder)[1])
    assert lake.rows("shop.sales", "id", "cents") == Counter([(1, 10), (2, None), (None, None), (3, 5)])
    write(folder, {"seeds/sales.csv": "id,cents\n1,10.5\n3,6\n"})
    assert "seeds/sales.csv has changed. Compiling again." in lakehouse("run", cwd=tmp_path).stderr
    assert lake.rows("shop.sales", "id", "cents") == Counter([(1, 10.5), (3, 6)])


def test_what_cannot_run_is_named_with_its_file_and_only_it_and_its_readers_are_left_out(lake, tmp_path):
    incremental, every_row = "{{{{ config(materialized='incremental', {}) }}}} {}".format, "from {{ ref('payments') }}"
    since = "{% if is_incremental() %} where id > 0 {% endif %}"
    faulty = {
        "typo": ("{# a\ncomment #}\nselect\n  {{ 'id,\\n\\n' }}\n  cnets\n" + every_row, "typo.sql:5: .*cnets"),
        "drawn": ("select id,\nrand() as r " + every_row, "drawn.sql:2: .*rand"),
        "hooked": ("{{ config(post_hook='delete from {{ this }}') }} select 1 a", "only dbt can run: delete from"),
        "headed": ("{{ config(sql_header='set spark.sql.ansi.enabled=false') }} select 1 a", "run: set spark"),
        "custom": ("{{ config(materialized='fancy') }} select 1 a", "the materialization fancy"),
        "raising": ("{{ exceptions.raise_compiler_error('no way') if execute }} select 1 a", "no way"),
        "lacking": ("select * from {{ source('raw', 'theirs') }}", "raw.theirs, which is not in the catalog"),
        "kept": (incremental("full_refresh=false", f"select * {every_row} {since}"), "full_refresh=false"),
        "appended": (incremental("tags='a'", f"select * {every_row}"), "appends all its rows again"),
        "daily": (
            incremental("unique_key='k'", f"select md5(id || d) k from (select id, current_date as d {every_row})"),
            "its column k is the time of the run",
        ),
        "recursive": ("select * from {{ this }}", "reads its own rows"),
    }
    files = {name: text for name, (text, _) in faulty.items()} | PAYMENTS | SOURCES
    files["models/python.py"] = "def model(dbt, session):\n    return dbt.ref('payments')\n"
    files["reader"] = "select * from {{ ref('python') }}"
    files["fine"] = "{{ config(materialized='table', post_hook='grant select on {{ this }} to x') }} select 1 a"
    files["dbt_project.yml"] = "name: shop\non-run-start: ['{{ \"\" }}', 'create table audit (a int)']\n"
    nodes, models = compiled(lake, write(tmp_path / "project", files))
    for name, (_, reason) in faulty.items():
        with pytest.raises(lh.LakehouseError, match=f"is left out. (?=models/{name}.sql:).*{reason}"):
            models[name]
    lines = list(omissions(list(nodes.values())))
    assert "python is left out, with its readers reader. models/python.py:1: It is a Python model" in "".join(lines)
    assert [line for line in lines if "dbt_project.yml:1" in line and "create table audit" in line]
    assert "The GRANT statements of models/fine.sql are not run" in lines[-1]
    assert {model.name for model in models} == {"shop.payments", "shop.fine"}
    run(lake, models)
    assert lake.rows("shop.fine", "a") == {1: 1}


def test_the_time_of_the_run_edits_no_model_and_a_date_in_its_text_is_checked(lake, tmp_path):
    table = "{{ config(materialized='table') }} select "
    files = {
        "stamped": table
        + "id, cast('{{ run_started_at }}' as timestamp) at, '{{ invocation_id }}' run from shop.payments",
        "dated": table + "'{{ (modules.datetime.date.today() - modules.datetime.timedelta(1)) }}' as yesterday",
    }
    folder, texts = write(tmp_path / "project", files | PAYMENTS), []
    for hours in (1, 7):
        lake.context.given_time = at(hours)
        nodes, models = compiled(lake, folder)
        texts.append([node.sql for node in nodes.values()])
    assert texts[0] == texts[1]
    run(lake, models)
    assert set(lake.rows(models["stamped"], "at")) == {at(7)}
    assert lake.rows(models["dated"], "yesterday") == {str(at(-24).date()): 1}
    assert why_stale(lake.context, models._declared) is None
    lake.context.given_time = at(25)
    run(lake, models)
    assert "models/dated.sql now gives another" in why_stale(lake.context, models._declared)


def test_a_model_that_asked_for_columns_says_when_they_have_changed_or_a_missing_table_has_come(lake, tmp_path):
    listed = "{{ adapter.get_columns_in_relation(ref('staged')) | map(attribute='name') | join(', ') or 1 }}"
    files = {
        "staged": "select * from {{ source('raw', 'log') }}",
        "all": "{{ config(materialized='table') }} select " + listed + " from {{ ref('staged') }}",
        "optional": """{{ config(materialized='table') }}
            select {{ 1 if execute and load_relation(source('raw', 'theirs')) else 0 }} as is_there""",
    }
    folder = write(tmp_path / "project", files | SOURCES)
    lake.land("log", [row("a", at(1), more=5)])
    run(lake, models := compiled(lake, folder, sources=[events("log")])[1])
    assert lake.iceberg("shop.all").schema().column_names == ["id", "key", "t"]
    assert why_stale(lake.context, models._declared) is None

    lake.land("log", [row("b", at(1), more=6)])
    wider = events("log", "id string, key string, t timestamp, more int")
    run(lake, models := lh.dbt(folder, sources=[wider]))
    assert "raw.log had other columns" in warnings_about_code(lake.view(models["all"]), models["all"])[-1]
    run(lake, models := compiled(lake, folder, sources=[wider])[1])
    assert lake.rows("shop.all", "more") == {None: 1, 6: 1}

    lake.sql("CREATE TABLE lake.raw.theirs (a int)")
    assert "raw.theirs was missing" in why_stale(lake.context, models._declared)
    run(lake, compiled(lake, folder, sources=[wider])[1])
    assert lake.rows("shop.optional", "is_there") == {1: 1}


def test_tests_become_checks_with_their_severity_thresholds_and_filters(lake, tmp_path):
    def test(name, **config):
        return {"accepted_values": {"name": name, "arguments": {"values": ["cheque"]}, "config": config}}

    tests = ["unique", test("warned", severity="warn"), test("graded", error_if=">2", warn_if=">1")]
    tests.append(test("filtered", where="cents > 99"))
    described = {"seeds": [{"name": "payments", "columns": [{"name": "method", "data_tests": tests}]}]}
    files = {
        "seeds/seeds.yml": json.dumps(described),
        "tests/small.sql": "select * from {{ ref('payments') }} where id < 3",
    }
    run(lake, models := compiled(lake, write(tmp_path / "project", PAYMENTS | files))[1])
    checks = [model for model in models if model.checked]
    assert {check.checked.subject.name for check in checks} == {"shop.payments"}
    assert {c.checked.name: (failures_in(lake.view(c), c), c.checked.only_warns) for c in checks} == {
        "unique_payments_method": (1, False),
        "warned": (2, True),
        "graded": (0, False),
        "graded_warning": (1, True),
        "filtered": (0, False),
        "small": (2, False),
    }


def test_snapshots_keep_the_versions_that_dbts_strategies_would(lake, tmp_path):
    by_time = {"strategy": "timestamp", "updated_at": "t", "unique_key": "id"}
    configs = {
        "by_time": by_time | {"snapshot_meta_column_names": {"dbt_valid_to": "until"}},
        "checked": {"strategy": "check", "check_cols": ["plan"], "unique_key": ["id"], "hard_deletes": "invalidate"},
        "marked": {"strategy": "check", "check_cols": "all", "unique_key": "id + 0", "hard_deletes": "new_record"},
    }
    snapshots = [{"name": name, "relation": "ref('plans')", "config": config} for name, config in configs.items()]
    states = [
        ["1,basic,2026-03-01", "2,basic,2026-03-01"],
        ["1,pro,2026-03-01", "2,basic,2026-03-02"],
        ["1,free,2026-03-03"],
        ["1,free,2026-03-03", "2,basic,2026-03-02"],
    ]
    folder, starts = write(tmp_path / "project", {"snapshots/all.yml": json.dumps({"snapshots": snapshots})}), []
    for state in states:
        write(folder, {"seeds/plans.csv": "id,plan,t\n" + "".join(f"{line}\n" for line in state)})
        models = lh.dbt(folder) if starts else compiled(lake, folder)[1]
        starts.append(datetime.now(UTC) - timedelta(milliseconds=1))
        run(lake, models)

    def versions(name, *others):
        """Each time as the number of the state in which it lies."""
        rows = lake.rows(f"shop.{name}", "dbt_valid_from", "dbt_valid_to", "id", "plan", *others).elements()
        return Counter((*r[2:], *(t and sum(start <= t for start in starts) - 1 for t in r[:2])) for r in rows)

    first, second, third = (date(2026, 3, number) for number in (1, 2, 3))
    assert lake.rows("shop.by_time", "id", "plan", "dbt_valid_from", "until") == Counter(
        [(1, "basic", first, third), (1, "free", third, None), (2, "basic", first, second), (2, "basic", second, None)]
    )
    of_first = [(1, "basic", 0, 1), (1, "pro", 1, 2), (1, "free", 2, None)]
    assert versions("checked") == Counter([*of_first, (2, "basic", 0, 2), (2, "basic", 3, None)])
    marked = [("False", 0, 1), ("False", 1, 2), ("True", 2, 3), ("False", 3, None)]
    assert versions("marked", "dbt_is_deleted") == Counter(
        [*((*each[:2], "False", *each[2:]) for each in of_first), *((2, "basic", *each) for each in marked)]
    )
    assert len(lake.rows("shop.marked", "dbt_scd_id")) == 7
