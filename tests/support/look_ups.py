"""Makes tables of a few rows look their rows up, as large ones do."""

from dataclasses import replace

from lakehouse.execution import look_ups


def look_up_eagerly(lake, monkeypatch, before_each=lambda: None):
    """Gives a list that gains the table's name at each look-up that succeeds."""
    found, run = [], look_ups._found

    def noted(context, state, *rest):
        before_each()
        rows = run(context, state, *rest)
        found.extend([] if rows is None else [state.name])
        return rows

    lake.context.limits = replace(lake.context.limits, scanned_bytes=0)
    monkeypatch.setattr(look_ups, "_found", noted)
    monkeypatch.setattr("lakehouse.operators.interval_join.is_worth_probing", lambda *_: True)
    monkeypatch.setattr("lakehouse.operators.join_rows._MUCH_SMALLER", 0)
    monkeypatch.setattr("lakehouse.runtime.families.timed.appends._WORTH_NARROWING", 0)
    monkeypatch.setattr("lakehouse.runtime.families.timed.appends.is_worth_probing", lambda *_: True)
    return found


def copies(lake):
    return sorted((lake.home / "cache").glob("*/*"))
