"""Makes joins index windows of a few rows."""

from lakehouse.planning.inputs import Limits
from lakehouse.spark import index


def index_eagerly(lake, monkeypatch):
    """Each row gets about a block of its own. Gives a list that gains the blocks found by each lookup."""
    lookups, blocks_with = [], index.blocks_with
    lake.context.limits = Limits(summary_rows=0)
    monkeypatch.setattr("lakehouse.planning.indexes._WINDOW_OVER_BATCH", 0)
    monkeypatch.setattr("lakehouse.kinds.interval_join.is_worth_probing", lambda *_: True)
    monkeypatch.setattr(index, "_ROWS_A_BLOCK", 1)
    monkeypatch.setattr(index, "blocks_with", lambda *given: lookups.append(blocks_with(*given)) or lookups[-1])
    return lookups
