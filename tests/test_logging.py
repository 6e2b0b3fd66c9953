import re

from lakehouse.backoff import backoff
from lakehouse.logs import log, logged
from tests.support.command import ROOT


def test_an_error_that_the_work_goes_on_without_is_logged(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    with logged("Renewing a claim"):
        raise OSError("the disk is full")
    assert caplog.messages[0] == "Renewing a claim failed: the disk is full"
    assert caplog.records[0].levelname == "WARNING"


def test_no_code_suppresses_every_error():
    sources = [path for folder in ("lakehouse", "assets") for path in (ROOT / folder).rglob("*.py")]
    assert sources
    assert [path.name for path in sources if re.search(r"suppress\((Base)?Exception", path.read_text())] == []


def test_pauses_double_up_to_the_longest():
    assert [backoff(failures, 5, 30) for failures in (1, 2, 3, 4, 5000)] == [5, 10, 20, 30, 30]
