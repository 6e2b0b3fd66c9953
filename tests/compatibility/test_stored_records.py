import json
import tarfile
from pathlib import Path

import pytest

from lakehouse.storage.records import decode, encode

FOLDER = Path(__file__).parent


def records_in(archive):
    """Each with its table. Earlier metadata files have the snapshots that have since expired."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name.endswith(".metadata.json"):
                table = ".".join(Path(member.name).parts[1:3])
                for snapshot in json.load(tar.extractfile(member)).get("snapshots", []):
                    if text := snapshot["summary"].get("lakehouse.progress"):
                        yield table, text


@pytest.mark.parametrize(("archive", "count"), [("format_1.tar.xz", 34), ("release_59f441c/lake.tar.xz", 41)])
def test_every_stored_progress_record_is_migrated_whole(archive, count):
    records = set(records_in(FOLDER / archive))
    assert len(records) == count
    for table, text in sorted(records):
        migrated = text.replace('"format":1', '"format":2').replace('"heard":', '"partitions":')
        assert encode(decode(text, table)) == migrated, table
