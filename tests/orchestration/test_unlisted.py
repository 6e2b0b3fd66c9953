"""What Dagster does not list as public is used only behind the guard."""

import ast
import inspect
import sys

import dagster as dg
from dagster._annotations import is_public

import lakehouse as lh
from lakehouse.logs import log
from lakehouse.orchestration import unlisted
from lakehouse.orchestration.private import skipped
from tests.support.command import ROOT
from tests.support.deployment import Deployment, hour
from tests.support.lake import events, row


def unlisted_members(path):
    uses = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute))
    names = {use.attr for use in uses if ast.unparse(use.value).endswith("instance")}
    return {name for name in names if not is_public(inspect.getattr_static(dg.DagsterInstance, name))}


def test_one_module_uses_the_instances_unlisted_members_and_guards_each_use():
    users = [path.name for path in (ROOT / "lakehouse").rglob("*.py") if unlisted_members(path)]
    assert users == ["unlisted.py"]
    own = [each for _, each in inspect.getmembers(unlisted, inspect.isfunction) if each.__module__ == unlisted.__name__]
    assert own
    assert [each.__name__ for each in own if not hasattr(each, "__wrapped__")] == []


def test_the_tables_move_under_a_dagster_that_has_none_of_them(lake, instance, monkeypatch, caplog):
    gone = unlisted_members(ROOT / "lakehouse/orchestration/unlisted.py")

    def get(self, name):  # Dagster itself still has them.
        if name in gone and sys._getframe(1).f_globals["__name__"].startswith("lakehouse."):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    monkeypatch.setattr(dg.DagsterInstance, "__getattribute__", get, raising=False)
    monkeypatch.setattr(log, "propagate", True)
    skipped.cache_clear()
    deployment = Deployment(instance, [clean := lh.by_row("clean.events", events("events"))(lambda rows: rows)])
    for number in range(2):
        lake.land("events", [row(str(number), hour(0))])
        assert deployment.asking()
        assert deployment.advance().success
    assert lake.rows(clean, "id") == {"0": 1, "1": 1}
    assert instance.get_latest_materialization_event(dg.AssetKey(["clean", "events"]))
    assert "(add_run_tags), so a run is not known to be alive" in caplog.text
