"""What `lakehouse dev` loads for a benchmark."""

import os

import lakehouse as lh
from benchmarks.sides import ours
from benchmarks.sides.events import START

_work, *_arguments = os.environ["BENCHMARK"].split()
defs = lh.definitions(getattr(ours, _work)(*_arguments).tables, start=START)
