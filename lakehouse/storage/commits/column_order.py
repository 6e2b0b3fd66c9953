"""Puts a stored table's columns, and the fields of its structs, in the order in which its code gives them."""

from collections.abc import Iterator, Sequence

from pyiceberg.schema import Schema
from pyiceberg.table import Transaction
from pyiceberg.types import IcebergType, ListType, MapType, StructType

Path = tuple[str, ...]


def is_in_order(stored: Schema, wanted: Schema) -> bool:
    """Only the columns that both have count."""
    return not any(_moves(stored.as_struct(), wanted.as_struct()))


def put_in_order(transaction: Transaction, before: Schema, wanted: Schema) -> None:
    """Orders the columns of a transaction that began with those `before`, and may have added others at the end."""
    stored = transaction.table_metadata.schema().as_struct()
    earlier = [field.name.lower() for field in before.fields]
    if moves := list(_moves(stored, wanted.as_struct(), earlier=earlier)):
        with transaction.update_schema() as update:
            for path in reversed(moves):
                update.move_first(path)


def _moves(stored: IcebergType, wanted: IcebergType, path: Path = (), earlier: Sequence[str] = ()) -> Iterator[Path]:
    """Lists all the fields of each struct that is out of order, in their new order."""
    if isinstance(stored, ListType) and isinstance(wanted, ListType):
        yield from _moves(stored.element_type, wanted.element_type, (*path, "element"))
    elif isinstance(stored, MapType) and isinstance(wanted, MapType):
        yield from _moves(stored.value_type, wanted.value_type, (*path, "value"))
    elif isinstance(stored, StructType) and isinstance(wanted, StructType):
        fields = {field.name.lower(): field for field in stored.fields}
        shared = {field.name.lower(): field for field in wanted.fields if field.name.lower() in fields}
        if [name for name in fields if name in shared] != list(shared):
            kept = [name for name in earlier or fields if name in fields]
            yield from ((*path, fields[name].name) for name in _merged(kept, list(shared)))
        for name, field in shared.items():
            if not field.field_type.is_primitive:
                yield from _moves(fields[name].field_type, field.field_type, (*path, fields[name].name))


def _merged(stored: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The `wanted` order, in which any other stored column stays before the one that it was before."""
    order, place = list(wanted), len(wanted)
    for name in reversed(stored):
        if name in wanted:
            place = order.index(name)
        else:
            order.insert(place, name)
    return order
