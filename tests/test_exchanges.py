"""Changes that keep every word of a table's code, or all but a letter's case, and yet change its rows."""

import os
import sys
from importlib import import_module
from pathlib import Path

import pytest

import lakehouse as lh
from tests.support.forked import run_forked
from tests.support.lake import events

a, b = events("a"), events("b")
names, titles = (lh.reference(f"raw.{name}", lh.Files(name), schema="key string", key="key") for name in "nt")

APPENDED = "SELECT id, t FROM x UNION ALL SELECT upper(id), t FROM y"
IN_PLACE = f"SELECT date_trunc('HOUR', t) AS hour, max(id) AS id FROM ({APPENDED}) GROUP BY ALL"
KEYED = "SELECT id FROM x EXCEPT SELECT id FROM y"


def in_folder(folder, sql):
    (folder / "m").mkdir(parents=True)
    (folder / "m/q.sql").write_text(sql)
    return lh.queries(folder, tables=[a, b])["m.q"]


@pytest.mark.parametrize(
    ("declare", "tables"),
    [
        (lambda x, y: lh.query("m.q", APPENDED, inputs={"x": x, "y": y}), (a, b)),
        (lambda x, y: lh.by_time("m.q", inputs={"x": x, "y": y})(APPENDED), (a, b)),
        (lambda x, y: lh.by_key("m.q", inputs={"x": x, "y": y}, key="id")(KEYED), (a, b)),
        (lambda x, y: lh.by_row("m.q", a, lookups={"x": x, "y": y})(lambda rows, x, y: rows), (names, titles)),
        (lambda x, y: lh.by_row("m.q", a, lookups={"x": x})(lambda rows, x: rows), (names, titles)),
    ],
)
def test_other_tables_under_the_same_names_are_other_code(declare, tables):
    assert declare(*tables).fingerprint == declare(*tables).fingerprint != declare(*reversed(tables)).fingerprint


def test_the_order_in_which_inputs_are_listed_is_no_change():
    one, other = (lh.query("m.q", IN_PLACE, inputs=inputs) for inputs in ({"x": a, "y": b}, {"y": b, "x": a}))
    assert (one.fingerprint, one.settings) == (other.fingerprint, other.settings)


@pytest.mark.parametrize(("sql", "goes_on"), [(APPENDED, True), (IN_PLACE, False), (KEYED, False)])
def test_exchanging_tables_is_a_change_that_stops_a_query_which_updates_its_rows(tmp_path, sql, goes_on):
    def written(x, y):
        return in_folder(tmp_path / x.name, sql.replace("FROM x", f"FROM {x.name}").replace("FROM y", f"FROM {y.name}"))

    def given(x, y):
        return lh.query("m.q", sql, inputs={"x": x, "y": y})

    for declare in (written, given):
        before, after = declare(a, b), declare(b, a)
        assert before.fingerprint != after.fingerprint
        assert (before.settings == after.settings) == goes_on


def users_of(value):
    """Tables that run this expression. The last two cannot go on if it changes."""
    return [
        lh.by_row("m.q", a)(f"SELECT t, {value} AS v FROM rows"),
        lh.by_row("m.q", a, expect={"rule": f"{value} IS NOT NULL"})("SELECT * FROM rows"),
        events("a", parse=f"SELECT t, {value} AS v FROM rows"),
        lh.query("m.q", f"SELECT t, {value} AS v FROM x", inputs={"x": a}),
        lh.query("m.q", f"SELECT date_trunc('DAY', t) AS d, max({value}) AS v FROM x GROUP BY ALL", inputs={"x": a}),
        lh.query("m.q", f"SELECT max({value}) AS v FROM x", inputs={"x": a}),
    ]


@pytest.mark.parametrize(
    "value",
    [
        "parse_json(id):date::string",
        "parse_json(id):a.date::string",
        "parse_json(id):date.a::string",
        "parse_json(id):a[0].order::string",
        "to_json(struct(id AS date))",
        "to_json(cast(struct(id) AS struct<date: string>))",
    ],
)
def test_the_case_of_a_keyword_counts_where_it_serves_as_a_name(value):
    edited = value.replace("date", "Date").replace("order", "Order")
    pairs = list(zip(users_of(value), users_of(edited), strict=True))
    assert [one.fingerprint == other.fingerprint for one, other in pairs] == [False] * 6
    goes_on = [one.settings == other.settings for one, other in pairs]
    assert (goes_on[:3], goes_on[-2:]) == ([True] * 3, [False] * 2)


def test_it_counts_in_a_derived_column_too():
    one, other = (
        lh.aggregate("m.q", window="1h", metrics={"n": lh.count(a)}, derive={"v": f"to_json(struct(n AS {name}))"})
        for name in ("date", "Date")
    )
    assert one.fingerprint != other.fingerprint


def test_the_case_of_a_keyword_counts_nowhere_else():
    value = "case when id is null then date '2026-03-01' else parse_json(id):a::date end"
    edited = "CASE WHEN id IS NULL THEN DATE '2026-03-01' ELSE parse_json(id):a::DATE END"
    for one, other in zip(users_of(value), users_of(edited), strict=True):
        assert (one.fingerprint, one.settings) == (other.fingerprint, other.settings)


@pytest.mark.parametrize(
    "edit",
    [
        {"schema": "id string NOT NULL, t timestamp"},
        {"reader": lh.Files("a", options={"decimalHandling": "string"})},
        {"reader": lh.Files("elsewhere")},
    ],
)
def test_what_a_source_reads_and_how_is_a_change(edit):
    plain = {"schema": "id string, t timestamp"}
    assert events("a", **plain).fingerprint != events("a", **plain | edit).fingerprint


def test_a_variable_that_a_function_reads_while_it_runs_counts_and_no_other(monkeypatch):
    def declared(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return lh.by_row("m.q", a)(lambda rows: rows.limit(int(os.environ["MOST"]))).fingerprint

    assert declared(MOST="1") == declared(OTHER="1") != declared(MOST="2")


def test_the_folder_of_a_path_within_the_project_counts():
    def declared(path):
        return lh.by_row("m.q", a)(lambda rows: rows.where(path.read_text())).fingerprint

    for folder in (Path(), Path(__file__).parent):
        assert declared(folder / "v1/rule") == declared(folder / "v1/rule") != declared(folder / "v2/rule")


def test_the_version_of_a_library_that_a_function_uses_counts(tmp_path):
    def fingerprints(version):
        library = tmp_path / version / "site-packages"
        (library / f"acme_rates-{version}.dist-info").mkdir(parents=True)
        (library / f"acme_rates-{version}.dist-info/METADATA").write_text(f"Name: acme-rates\nVersion: {version}\n")
        (library / f"acme_rates-{version}.dist-info/top_level.txt").write_text("rates\n")
        (library / "rates.py").write_text("def convert(rows):\n    return rows\n")
        done = run_forked(_print_fingerprints, str(library), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert [one == other for one, other in zip(fingerprints("1.0"), fingerprints("1.1"), strict=True)] == [False, True]


def _print_fingerprints(library):
    sys.path.insert(0, library)
    rates = import_module("rates")
    print(*(lh.by_row("m.q", a)(code).fingerprint for code in (lambda rows: rates.convert(rows), lambda rows: rows)))
