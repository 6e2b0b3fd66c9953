"""What counts as a change to a table's code. Each version of a project is loaded in a process of its own."""

import json
from textwrap import dedent

import pytest

from tests.support.forked import run_forked

HELPERS = """
import functools, re
from dataclasses import dataclass

LIMIT, UNUSED = 5, 1
WORDS = {"b", "a", "c"}

@dataclass(frozen=True)
class Settings:
    factor: int = 2
    other: int = 3

    def scaled(self, column):
        return column * self.factor

SETTINGS = Settings()

@functools.cache
def bound():
    return LIMIT + 1

def is_large(column):
    return column > bound()

def countdown(n):
    return countdown(n - 1) if n else re.compile("x+")

def late():
    return "inside"
"""
PROJECT = """
from pyspark.sql import functions as F
from pyspark.sql.types import StringType
import lakehouse as lh
import helpers
from helpers import SETTINGS, is_large

raw = lh.source("raw.e", lh.Files("e"), schema="id string, n int, t timestamp", event_time="t")
shout = F.udf(lambda text: text.upper(), StringType())

@lh.by_row("c.large", raw, expect={"named": "id IS NOT NULL"})
def large(rows):
    "Large ones."
    return rows.where(is_large(F.col("n")) & F.col("id").isin(*helpers.WORDS))

@lh.by_row("c.scaled", raw)
def scaled(rows):
    from helpers import late
    return rows.withColumn("n", SETTINGS.scaled(F.col("n"))).withColumn(late(), shout("id")).limit(helpers.countdown(2))

def above(name, least):
    return lh.by_row(name, raw)(lambda rows: rows.where(rows.n > least))

one, two = lh.by_row("c.one", raw)(lambda rows: rows.drop("a")), lh.by_row("c.two", raw)(lambda rows: rows.drop("b"))
text = lh.by_row("c.text", raw)("SELECT * FROM rows WHERE n > 1")
hourly = lh.aggregate("c.hourly", window="1h", metrics={"n": lh.count(large)}, derive={"twice": "2 * n"})
tables = [hourly, scaled, above("c.above", 7), one, two, text, *lh.queries("models", tables=[raw])]
"""
FILES = {"helpers.py": HELPERS, "project.py": PROJECT, "models/m/q.sql": "SELECT id, t FROM raw.e WHERE n > 1"}


def _print_fingerprints():
    import sys

    import lakehouse as lh

    sys.dont_write_bytecode = True
    sys.path.insert(0, ".")
    pipeline = lh.Pipeline(__import__("project").tables, start="2026-01-01")
    print(json.dumps({"digest": pipeline.code.digest, **{table.name: table.fingerprint for table in pipeline}}))


def fingerprints(folder, *edits):
    files = dict(FILES)
    for name, old, new in edits:
        assert old in files.get(name, ""), old
        files[name] = files.get(name, "").replace(old, dedent(new))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    done = run_forked(_print_fingerprints, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def changed_by(tmp_path_factory):
    before = fingerprints(tmp_path_factory.mktemp("before"))
    assert len(set(before.values())) == len(before)

    def changed(*edits):
        after = fingerprints(tmp_path_factory.mktemp("after"), *edits)
        return {name for name in before if before[name] != after[name]}

    return changed


def test_the_same_code_in_another_folder_is_the_same(changed_by):
    assert changed_by() == set()


def test_layout_comments_names_and_places_are_no_change(changed_by):
    moved = "def is_large(column):\n    return column > bound()\n"
    assert changed_by(
        ("project.py", 'def large(rows):\n    "Large ones."', "def large(rows: object) -> object:  # a comment\n"),
        ("project.py", 'is_large(F.col("n")) & ', "\n    moved.is_big((col('n')))\n    & "),
        ("project.py", "SETTINGS, is_large", "SETTINGS\nimport moved\nfrom pyspark.sql.functions import col"),
        ("helpers.py", moved, ""),
        ("moved.py", "", f"from helpers import bound\n\n\n{moved.replace('is_large', 'is_big')}"),
        ("project.py", "    from helpers import late\n", ""),
        ("project.py", "import helpers\n", "import helpers\nfrom helpers import late\n"),
        ("helpers.py", "LIMIT, UNUSED = 5, 1", "UNUSED = 2\nLIMIT = 5"),
        ("helpers.py", '{"b", "a", "c"}', '{"c", "b", "a"}'),
        ("project.py", "SELECT * FROM rows WHERE n > 1", "select *  from rows where n>1 -- why"),
        ("project.py", "id IS NOT NULL", "id  is not null"),
        ("project.py", '"c.hourly", ', '"c.hourly", description="Counts.", every="1m", '),
        ("models/m/q.sql", "SELECT id, t", "-- Why.\nselect\n  id,\n  t\n"),
    ) == {"digest"}


@pytest.mark.parametrize(
    ("file", "old", "new", "table"),
    [
        ("helpers.py", "= 5, 1", "= 6, 1", "c.large"),
        ("helpers.py", "column > bound()", "column >= bound()", "c.large"),
        ("helpers.py", '"c"}', '"d"}', "c.large"),
        ("project.py", "id IS NOT NULL", "n IS NOT NULL", "c.large"),
        ("helpers.py", "Settings()", "Settings(factor=4)", "c.scaled"),
        ("helpers.py", "* self.factor", "/ self.factor", "c.scaled"),
        ("helpers.py", '"inside"', '"outside"', "c.scaled"),
        ("helpers.py", "n - 1", "n - 2", "c.scaled"),
        ("project.py", "text.upper()", "text.lower()", "c.scaled"),
        ("project.py", '"c.above", 7', '"c.above", 8', "c.above"),
        ("project.py", 'drop("b")', 'drop("c")', "c.two"),
        ("project.py", "WHERE n > 1", "WHERE n > 2", "c.text"),
        ("project.py", "2 * n", "3 * n", "c.hourly"),
        ("project.py", "n int", "n bigint", "raw.e"),
        ("models/m/q.sql", "n > 1", "n > 2", "m.q"),
    ],
)
def test_an_edit_changes_just_the_table_that_uses_it(changed_by, file, old, new, table):
    assert changed_by((file, old, new)) == {table, "digest"}


HELD = {
    "model": ("class model(pydantic.BaseModel):\n    k: int = 1", "model().k"),
    "factory": ("@dataclass\nclass factory:\n    k: list = field(default_factory=lambda: [1])", "factory().k"),
    "proxy": ("proxy = types.MappingProxyType({'a': 1})", "proxy['a']"),
    "default": ("default = collections.defaultdict(lambda: 1)", "default['a']"),
    "by_type": ("by_type = functools.singledispatch(lambda x: 0)\nby_type.register(int, lambda x: 1)", "by_type(0)"),
    "template": ("template = string.Template('1 + $x')", "template.substitute(x=0)"),
    "jinja": ("jinja = jinja2.Template('1 + {{x}}')", "jinja.render(x=0)"),
    "ini": ("ini = configparser.ConfigParser()\nini.read_dict({'a': {'k': 1}})", "ini['a']['k']"),
    "method": ("method = {'a': 1}.get", "method('a')"),
    "getter": ("getter = operator.itemgetter(1)", "getter(rows)"),
    "queue": ("queue = collections.deque([1])", "queue[0]"),
    "attribute": ("attribute = lambda: 0\nattribute.k = 1", "attribute.k"),
    "arrow": ("arrow = pyarrow.table({'a': [1]})", "arrow['a'][0]"),
}


def test_a_constant_counts_in_whatever_usually_holds_one(tmp_path):
    def loaded(folder, number):
        text = "import collections, configparser, functools, operator, string, types, jinja2, pyarrow, pydantic\n"
        text += "from dataclasses import dataclass, field\n"
        for name, (definition, use) in HELD.items():
            text += (
                f"{definition.replace('1', number)}\ntables.append(lh.by_row('h.{name}', raw)(lambda rows: {use}))\n"
            )
        return fingerprints(tmp_path / folder, ("project.py", "tables=[raw])]\n", f"tables=[raw])]\n{text}"))

    first, same, other = loaded("first", "1"), loaded("same", "1"), loaded("other", "2")
    assert first == same
    assert {name for name in first if first[name] != other[name]} == {"digest", *(f"h.{name}" for name in HELD)}
