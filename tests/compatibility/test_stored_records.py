import json
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.storage.records import decode, encode

FOLDER = Path(__file__).parent
HOUR = Ranges.between(datetime(2026, 3, 1, 1, tzinfo=UTC), datetime(2026, 3, 1, 2, tzinfo=UTC))


def records_in(archive):
    """Each with its table. Earlier metadata files have the snapshots that have since expired."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name.endswith(".metadata.json"):
                table = ".".join(Path(member.name).parts[1:3])
                for snapshot in json.load(tar.extractfile(member)).get("snapshots", []):
                    if text := snapshot["summary"].get("lakehouse.progress"):
                        yield table, text


@pytest.mark.parametrize(
    ("archive", "count"),
    [("format_1.tar.xz", 34), ("release_59f441c/lake.tar.xz", 41), ("release_f454e70/lake.tar.xz", 119)],
)
def test_every_stored_progress_record_is_migrated_whole(archive, count):
    records = set(records_in(FOLDER / archive))
    assert len(records) == count
    for table, text in sorted(records):
        stored = json.loads(text.replace('"heard":', '"partitions":'))
        migrated = json.loads(encode(decode(text, table)))
        if stored["format"] == 1:  # It only implies this field, which the next test is about.
            migrated.pop("replaced_in", None)
        if table == "features.joined":  # Its only side tables were indexes, which are no longer kept.
            named = {*stored.pop("sides", ()), *stored.pop("replaced_in", ())}
            assert named <= {"left_keys", "left_rows", "right_keys", "right_rows"}
        assert migrated == stored | {"format": 3}, table


@pytest.mark.parametrize(
    ("commit", "replaced"),
    [
        ({"operation": "rebuild", "changed": [["2026-03-01T01:00:00Z", "2026-03-01T02:00:00Z"]]}, HOUR),
        ({"operation": "retain", "expired": "2026-03-01T02:00:00Z"}, Ranges.between(None, HOUR.end)),
        ({"operation": "retry"}, ALL_TIME),
        ({"operation": "retry", "batch": "one that left the quarantine alone"}, None),
        ({"operation": "advance"}, None),
    ],
)
def test_a_record_of_format_1_tells_what_its_commit_replaces_in_the_quarantine(commit, replaced):
    record = {"format": 1, "version": 1, "shape": "s", "sides": {"quarantine": "b", "files": "b"}, "batch": "b"}
    expected = {} if replaced is None else {"quarantine": replaced}
    assert decode(json.dumps(record | commit), "a.b").replaced_in == expected
