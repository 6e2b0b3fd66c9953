import csv
import gzip
import io
import json
import os
import random
from collections import Counter

import pytest

from tests.support.lake import at, events

NOTES = ["plain", "a, b; c", 'say "hi"', "naïve €", "back\\slash", "{[", " padded ", "tab\there"]
NOISE = [b'"', b",", b";", b"\\", b"{", b"}", b"[", b"]", b"\0", b"\x81", b"\t", b"#", b"'", b":", b"null", b"-"]


def encode(values, separator):
    if separator is None:
        return json.dumps(dict(zip(("id", "note", "n", "t"), values, strict=True)), ensure_ascii=False).encode()
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="").writerow(values)
    return text.getvalue().encode()


def mangle(rng, line):
    """Its start stays, so that it is still one record."""
    start, end = sorted(rng.randrange(3, len(line)) for _ in range(2))
    noise = b"".join(rng.choices(NOISE, k=rng.randint(1, 3)))
    return rng.choice([line[:start], line[:start] + line[end:], line[:start] + noise + line[start:], line + line])


@pytest.mark.parametrize("seed", [int(seed) for seed in os.environ.get("SEEDS", "3").split()])
def test_records_in_equal_rows_stored_plus_rows_quarantined(lake, seed):
    rng, table = random.Random(seed), events("events", "id string, note string, n int, t timestamp")
    landed, intact, mangled = Counter(), Counter(), set()
    for number in range(40):
        separator = rng.choice([None, None, ",", ";", "\t"])
        name = f"{number}.{'csv' if separator else 'jsonl'}{rng.choice(['', '', '.gz'])}"
        lines = [encode(("id", "note", "n", "t"), separator)] if separator else []
        for index in range(rng.randint(1, 60)):
            values = (f"{number:03}-{index}", rng.choice(NOTES), rng.randrange(1000), at(rng.randrange(3)))
            line = encode((*values[:3], values[3].isoformat()), separator)
            # After an open quote, a line with one more could end the value, and the two would be one record.
            if rng.random() < 0.3 and not (separator and lines[-1].count(b'"') % 2):
                mangled.add((name, (line := mangle(rng, line)).decode(errors="replace")))
            else:
                intact[name, *values] += 1
            lines.append(line)
            landed[name] += 1
        content = rng.choice([b"\n", b"\r\n", b"\n\n"]).join(lines) + rng.choice([b"", b"\n"])
        lake.land("events", gzip.compress(content) if name.endswith(".gz") else content, name)
    lake.run(table)

    assert lake.rows(table, "_source_file") + lake.quarantine(table, "origin") == landed
    assert not intact - lake.rows(table, "_source_file", "id", "note", "n", "t")
    quarantined = lake.quarantine(table, "origin", "record")
    assert quarantined.keys() <= mangled
    assert quarantined.total() > len(mangled) / 2
