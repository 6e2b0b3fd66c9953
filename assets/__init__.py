"""What exists: the take-rate pipeline, from landed files to features."""

import os

import lakehouse as lh
from assets.features import examples, title_totals, visits

# The first partition that Dagster shows. Earlier rows are processed all the same.
START = os.environ.get("TAKE_RATE_START", "2026-12-01")

pipeline = lh.Pipeline([title_totals, examples, visits], start=START)
