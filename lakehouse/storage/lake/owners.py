"""Which project a table belongs to, as the table's properties say."""

from collections.abc import Mapping
from typing import NamedTuple

DEFAULT_PIPELINE = "lakehouse"

_PROPERTIES = ("lakehouse.pipeline", "lakehouse.project", "lakehouse.place")


class Owner(NamedTuple):
    """The project that last ran a table. Each part is empty if the release that did so noted none."""

    pipeline: str = ""
    """The pipeline's name. Any but the default one tells the project by itself."""

    project: str = ""
    """An id that the project's tables hand on to each new one."""

    place: str = ""
    """The file that declared the pipeline."""

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> "Owner":
        return cls(*(properties.get(name, "") for name in _PROPERTIES))

    @property
    def is_named(self) -> bool:
        return self.pipeline not in ("", DEFAULT_PIPELINE)

    @property
    def properties(self) -> dict[str, str]:
        return dict(zip(_PROPERTIES, self, strict=True))


def namespace_mark(pipeline: str) -> str:
    """The property of a namespace in which that pipeline has tables."""
    return f"{_PROPERTIES[0]}.{pipeline}"
