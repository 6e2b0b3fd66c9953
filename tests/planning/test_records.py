import pytest

from lakehouse.errors import LakehouseError
from lakehouse.planning.progress import Position, Progress
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.storage import formats
from lakehouse.storage.records import decode, encode
from tests.support.lake import at

STORED = """{"format": 1, "version": 2, "shape": "abc", "batch": "1_x", "operation": "advance",
    "inputs": {"raw.a": {"uuid": "u", "snapshot": 9007199254740993, "watermark": "2026-03-01T01:00:00.000001Z",
                         "pending": [["2026-03-01T00:00:00Z", "2026-03-01T01:00:00Z"]]}},
    "lookups": {"raw.b": 4}, "sides": {"quarantine": "1_x"}, "floor": "2026-03-01T00:00:00Z", "late_rows": 3,
    "pending": [["2026-03-01T00:00:00Z", "2026-03-01T01:00:00Z"]]}"""


def test_a_record_of_format_1_is_read_whole_and_survives_being_written():
    hour = Ranges.between(at(0), at(1))
    expected = Progress(
        version=2,
        shape="abc",
        batch="1_x",
        operation="advance",
        inputs={"raw.a": Position("u", 2**53 + 1, at(1, microseconds=1), hour)},
        lookups={"raw.b": 4},
        sides={"quarantine": "1_x"},
        floor=at(0),
        late_rows=3,
        pending=hour,
    )
    assert decode(STORED, "t") == decode(encode(expected), "t") == expected


def test_a_record_stays_small_however_scattered_its_pending_ranges():
    scattered = Ranges((at(3 * n), at(3 * n, 1)) for n in range(2000))
    progress = Progress(1, "").mark(scattered, Grain.HOUR, unbuilt=True)
    assert not scattered - progress.pending
    assert not (progress.marked | progress.unbuilt) - progress.pending
    assert len(encode(progress)) < 8000


def test_an_old_record_passes_through_each_later_migration_and_a_newer_one_is_refused(monkeypatch):
    def double(record):
        return record | {"late_rows": 2 * record["late_rows"]}

    def add_one(record):
        return record | {"late_rows": record["late_rows"] + 1}

    with monkeypatch.context() as patch:
        patch.setattr(formats, "RECORD_MIGRATIONS", [double, add_one])
        stored = [STORED.replace('"format": 1', f'"format": {format_}') for format_ in (1, 2, 3)]
        assert [decode(text, "t").late_rows for text in stored] == [7, 4, 3]
        newer = encode(decode(STORED, "t"))
        patch.setattr(formats, "RECORD_MIGRATIONS", [double])
        with pytest.raises(LakehouseError, match=r"newer lakehouse \(format 3; this one reads up to 2\)"):
            decode(newer, "t")
