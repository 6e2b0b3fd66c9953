"""Lets PyIceberg load a table with a `variant` column, a type that it does not know yet."""

from typing import Any, Literal

from pyiceberg.types import ListType, MapType, NestedField, UnknownType

_TYPE_KEYS = ("type", "element", "key", "value")


class VariantType(UnknownType):
    """A placeholder that keeps the name `variant`, so that a commit by PyIceberg leaves the column as it is."""

    root: Literal["variant"] = "variant"  # type: ignore[assignment]


def teach_pyiceberg() -> None:
    for holder in (NestedField, ListType, MapType):
        _teach(holder)


def _teach(holder: Any) -> None:
    initialize = holder.__init__

    def with_variant(self: Any, *values: Any, **stored: Any) -> None:
        variants = {key: VariantType() for key in _TYPE_KEYS if stored.get(key) == "variant"}
        initialize(self, *values, **(stored | variants))

    holder.__init__ = with_variant
