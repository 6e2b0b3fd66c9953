"""One family for each way in which a table moves. `runtime/family.py` has their interface."""

from lakehouse.runtime.families.external import ExternalFamily
from lakehouse.runtime.families.ingested.family import IngestedFamily
from lakehouse.runtime.families.keyed import KeyedFamily
from lakehouse.runtime.families.timed.family import TimedFamily

__all__ = ["ExternalFamily", "IngestedFamily", "KeyedFamily", "TimedFamily"]
