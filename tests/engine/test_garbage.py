"""Spark keeps a step's rows for as long as Python has its frames."""

import gc

from pyspark.sql import DataFrame

import lakehouse as lh
from lakehouse.execution import garbage
from tests.support.lake import at, events, row


def frames():
    return sum(issubclass(type(each), DataFrame) for each in gc.get_objects())


def test_frames_in_a_cycle_go_after_their_step_though_python_sees_no_need_to_collect(lake, monkeypatch):
    log = events("log")

    @lh.by_row("shop.rows", log)
    def rows(given):
        cycle = [given.select("id")]
        cycle.append(cycle)
        return given

    def left_by_a_step(owed):
        lake.land("log", [row(str(owed), at(2))])
        lake.run(log)
        gc.collect()
        gc.disable()
        try:
            before = frames()
            monkeypatch.setattr(garbage, "_owed", owed)
            assert lake.step(rows)
            return frames() - before
        finally:
            gc.enable()

    lake.land("log", [row("first", at(1))])
    lake.run(rows)
    assert left_by_a_step(owed=1000.0) > 0
    assert left_by_a_step(owed=0.0) <= 0
