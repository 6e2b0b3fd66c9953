"""Only a family knows what kind a table is."""

import ast

import dagster as dg

import lakehouse as lh
from lakehouse.operations.status import statuses
from tests.engine.toy_family import row_counts
from tests.support.command import ROOT
from tests.support.deployment import Deployment, hour
from tests.support.lake import events, row


def test_a_family_of_one_module_is_scheduled_sensed_shown_and_read_like_any_other(lake):
    counts = row_counts("features.counts", raw := events("events"))
    squares = lh.by_key("features.squares", inputs={"counts": counts}, key="n")("SELECT n, n * n square FROM counts")
    lake.land("events", [row("a", hour(0)), row("b", hour(0))])
    lake.run(squares)
    lake.land("events", [row("c", hour(0))])
    lake.run(raw)
    assert [status.waits_for for status in statuses(lake.context)][1] == "a run: rows to count"

    with dg.instance_for_test() as instance:
        deployment = Deployment(instance, [squares])
        assert "snapshot" in deployment.asking()
        assert deployment.advance().success
        assert instance.get_latest_materialization_event(dg.AssetKey(["features", "counts"]))
        assert deployment.asking() == set()
    assert lake.rows(squares, "n", "square") == {(2, 4): 1, (3, 9): 1}
    assert lake.verify(counts).rows == 2
    assert lake.maintain()[1] == "features.counts: nothing to do"


def test_nothing_outside_the_families_imports_a_kind_of_computed_table():
    def subclasses(kind):
        return {kind.__name__}.union(*map(subclasses, kind.__subclasses__()))

    for name in lh.__all__:
        getattr(lh, name)
    kinds, importers = subclasses(lh.Table) - {"Table", "Ingested"}, set()
    for path in (ROOT / "lakehouse").rglob("*.py"):
        imports = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        if any(alias.name in kinds for node in imports for alias in node.names):
            importers.add("/".join(path.relative_to(ROOT / "lakehouse").parent.parts[:2]))
    assert {name for name in importers if not name.startswith("declaring")} == {"kinds", "runtime/families"}
