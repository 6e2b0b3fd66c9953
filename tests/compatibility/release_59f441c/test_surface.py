import json

import pytest

from tests.compatibility.mentions import mentions
from tests.compatibility.release_59f441c import FOLDER
from tests.compatibility.release_59f441c.program import PROJECT
from tests.compatibility.surface import breaks, listing

FROZEN = json.loads((FOLDER / "surface.json").read_text())


def test_todays_code_takes_all_that_the_release_took():
    assert breaks(FROZEN, listing()) == []


def test_the_program_uses_every_entry():
    used = {entry for path in PROJECT.glob("*.py") for entry in mentions(path.read_text(), FROZEN)}
    assert sorted(FROZEN.keys() - used) == []


@pytest.mark.parametrize(
    ("entry", "facts", "is_break"),
    [
        ("lakehouse run: -m", None, True),
        ("lh.Files: glob", {"keyword": True, "position": 1, "default": "None"}, True),
        ("lh.Files: glob", {"keyword": True, "default": "None"}, True),
        ("lh.Files: settle", {"keyword": True, "default": "'1s'"}, True),
        ("lh.Files: new", {"keyword": True, "required": True}, True),
        ("lh.Files: new", {"keyword": True, "default": "None"}, False),
        ("lh.Files: path", {"keyword": True, "position": 0, "default": "'.'"}, False),
        ("lh.new: name", {"keyword": True, "required": True}, False),
    ],
)
def test_a_change_is_a_break_only_if_an_old_call_would_notice(entry, facts, is_break):
    today = {name: known for name, known in (FROZEN | {entry: facts}).items() if known is not None}
    assert breaks(FROZEN, today) == [entry] * is_break


def test_an_argument_or_a_flag_counts_only_where_it_belongs():
    source = 'lh.sum(rows, where="x"); lh.min(rows); lakehouse("-m", "x", "status", "--json"); print("run", "--follow")'
    assert FROZEN.keys() & set(mentions(source, FROZEN)) == {
        *("lh.sum", "lh.sum: where", "lh.min"),
        *("lakehouse", "lakehouse: -m", "lakehouse status", "lakehouse status: --json"),
    }
