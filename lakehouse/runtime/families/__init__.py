"""One family for each way in which a table moves. `runtime/family.py` has their interface."""

from lakehouse.runtime.families.external import ExternalFamily
from lakehouse.runtime.families.ingested.family import IngestedFamily
from lakehouse.runtime.families.ingested.mirror import MirrorFamily
from lakehouse.runtime.families.keyed.family import KeyedFamily
from lakehouse.runtime.families.keyed.logged import LoggedFamily
from lakehouse.runtime.families.keyed.query import QueryFamily
from lakehouse.runtime.families.keyed.versioned import VersionedFamily
from lakehouse.runtime.families.sink import SinkFamily
from lakehouse.runtime.families.timed.family import TimedFamily
from lakehouse.runtime.families.timed.query import TimedQueryFamily

__all__ = [
    "ExternalFamily",
    "IngestedFamily",
    "KeyedFamily",
    "LoggedFamily",
    "MirrorFamily",
    "QueryFamily",
    "SinkFamily",
    "TimedFamily",
    "TimedQueryFamily",
    "VersionedFamily",
]
