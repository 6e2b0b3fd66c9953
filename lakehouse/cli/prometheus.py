"""`lakehouse status --format prometheus`."""

from collections.abc import Callable, Mapping, Sequence

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from lakehouse.operations.status import Status
from lakehouse.planning.ranges import ALL_TIME, Ranges

_GAUGES: Mapping[str, tuple[str, Callable[[Status], float | None]]] = {
    "rows": ("Rows in the table.", lambda s: s.rows),
    "lag_seconds": (
        "How far it is behind the clock.",
        lambda s: None if s.lag is None else s.lag.total_seconds(),
    ),
    "has_work": ("1 if a step is due.", lambda s: s.step is not None),
    "due_bytes": ("The stored bytes that its next step reads.", lambda s: (s.step and s.step.size) or 0),
    "pending": ("1 if any part of it waits to be built or rebuilt.", lambda s: bool(s.pending)),
    "pending_seconds": ("The event time that is pending, if it has partitions.", lambda s: _seconds(s.pending)),
    "stopped": ("1 if it has an error that keeps it from going on.", lambda s: bool(s.error)),
    "failing": ("1 if a run has failed at work that is still not done.", lambda s: s.failing_since is not None),
    "paused": ("1 if it is paused.", lambda s: s.is_paused),
    "quarantined_rows": ("Rows in its quarantine.", lambda s: s.quarantined_rows),
    "altered_files": ("Landed files that have changed since they were read.", lambda s: len(s.altered_files)),
    "late_rows": ("Rows that have come behind a watermark.", lambda s: s.late_rows),
}


def as_prometheus(items: Sequence[Status]) -> str:
    registry = CollectorRegistry()
    for name, (help_, value_of) in _GAUGES.items():
        gauge = Gauge(f"lakehouse_table_{name}", help_, ["table", "kind"], registry=registry)
        for item in items:
            if (value := value_of(item)) is not None:
                gauge.labels(item.table, item.kind).set(value)
    labels = ["table", "kind", "expectation"]
    warned = Gauge("lakehouse_table_warned_rows", "Rows that have broken an lh.warn.", labels, registry=registry)
    for item in items:
        for name, rows in item.warned_rows.items():
            warned.labels(item.table, item.kind, name).set(rows)
    return generate_latest(registry).decode()


def _seconds(ranges: Ranges) -> float | None:
    return None if ranges == ALL_TIME else sum((end - start).total_seconds() for start, end in ranges)
