"""Keeps a stored table's columns and settings in step with its declaration."""

from collections.abc import Mapping, Sequence

from pyiceberg.schema import Schema, index_by_id
from pyiceberg.table import Transaction
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import (
    DecimalType,
    DoubleType,
    FloatType,
    IcebergType,
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StructType,
)

from lakehouse.errors import Discontinuity, LakehouseError
from lakehouse.planning.ranges import Grain
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits.column_order import is_in_order, put_in_order
from lakehouse.storage.commits.fence import retry_collisions
from lakehouse.storage.history.state import EVENT_TIME_PROPERTY, TableState
from lakehouse.storage.history.timeline import GRAINS


def require_layout(state: TableState, event_time: str | None, grain: Grain | None) -> None:
    """Raises if the declared partitioning differs from the stored one, since a rebuild replaces whole files."""
    grains = [GRAINS.get(type(field.transform)) for field in state.iceberg.spec().fields]
    stored = state.iceberg.properties.get(EVENT_TIME_PROPERTY)
    if (grain or grains) and (stored, grains) != (event_time, [grain]):
        was = f"by {'/'.join(map(str, grains))} of {stored}" if grains else "not at all"
        now = f"by {grain} of {event_time}" if grain else "not at all"
        raise LakehouseError(
            f"{state.name} is partitioned {was}, but is now declared partitioned {now}. Nothing was "
            "changed. Restore the declaration, or drop the table to build it again from what input is left."
        )


def conform_columns(
    store: Store, state: TableState, wanted: Schema, *, anew: bool = False, in_order: bool = False
) -> TableState:
    """Adds and widens columns. With `anew`, all history is to be rebuilt, so any change is allowed."""
    if _conforms(state, wanted, anew, in_order):
        return state

    @retry_collisions
    def alter() -> None:
        _altered(store.reload(state.name), wanted, anew, in_order).commit_transaction()

    alter()
    return store.reload(state.name)


def schema_for_rebuild(state: TableState, wanted: Schema) -> Schema | None:
    """Returns the schema with exactly the `wanted` columns, or None if the table has that."""
    if _conforms(state, wanted, anew=True, in_order=True):
        return None
    return _altered(state, wanted, anew=True, in_order=True).table_metadata.schema()


def _conforms(state: TableState, wanted: Schema, anew: bool, in_order: bool) -> bool:
    is_ordered = not in_order or is_in_order(state.iceberg.schema(), wanted)
    return is_ordered and not any(_column_changes(state, wanted, anew))


def _altered(state: TableState, wanted: Schema, anew: bool, in_order: bool = False) -> Transaction:
    dropped, widened, added = _column_changes(state, wanted, anew)
    transaction = state.iceberg.transaction()
    # Spark cannot open a table that is sorted by a column which it lacks. The next write sets the order again.
    if {field.source_id for field in state.iceberg.sort_order().fields} & {field.field_id for field in dropped}:
        transaction.update_sort_order().commit()
    with transaction.update_schema() as update:
        for field in dropped:
            update.delete_column((field.name,))
        for field in widened:
            update.update_column((field.name,), field.field_type)
        for field in added:
            update.add_column((field.name,), field.field_type)
    if in_order:
        put_in_order(transaction, state.iceberg.schema(), wanted)
    return transaction


def dropped_columns(state: TableState, wanted: Schema) -> list[NestedField]:
    """Returns the stored columns whose values are discarded by a rebuild with the `wanted` schema."""
    return _column_changes(state, wanted, anew=True)[0]


def retyped_columns(state: TableState, wanted: Schema) -> list[NestedField]:
    """The stored columns that cannot be widened to their `wanted` type."""
    names = {field.name.lower() for field in wanted.fields}
    return [field for field in dropped_columns(state, wanted) if field.name.lower() in names]


@retry_collisions
def set_aside_retyped(store: Store, state: TableState, wanted: Schema, prefix: str) -> TableState:
    """Renames each column whose type changes by adding `prefix`, since Iceberg cannot convert a column in place."""
    state = store.reload(state.name)
    if retyped := retyped_columns(state, wanted):
        with state.iceberg.update_schema() as update:
            for field in retyped:
                update.rename_column((field.name,), prefix + field.name)
    return store.reload(state.name)


@retry_collisions
def drop_columns(store: Store, state: TableState, names: Sequence[str]) -> None:
    state = store.reload(state.name)
    kept = Schema(*(field for field in state.iceberg.schema().fields if field.name not in names))
    _altered(state, kept, anew=True).commit_transaction()


def require_types(state: TableState, wanted: Schema) -> None:
    """Refuses a column whose new type the stored one can neither hold nor widen to."""
    _column_changes(state, wanted, anew=False)


def _column_changes(
    state: TableState, wanted: Schema, anew: bool
) -> tuple[list[NestedField], list[NestedField], list[NestedField]]:
    """The columns to drop, to widen and to add."""
    stored = {field.name.lower(): field for field in state.iceberg.schema().fields}
    dropped, widened, added = [], [], []
    for field in wanted.fields:
        old = stored.pop(field.name.lower(), None)
        if old is None:
            added.append(field)
        elif describe(old.field_type) == describe(field.field_type):
            continue
        elif _widens(old.field_type, field.field_type):
            widened.append(field.model_copy(update={"name": old.name}))
        elif anew:
            dropped.append(old)
            added.append(field)
        elif not _widens(field.field_type, old.field_type):
            raise Discontinuity(
                f"{state.name} stores {field.name} as {describe(old.field_type)}, but it now comes as "
                f"{describe(field.field_type)}. Nothing was changed. Cast it back, or give it a new name, "
                f"or rewrite the table in the new type with `lakehouse backfill {state.name} --all`."
            )
    return [*dropped, *(stored.values() if anew else ())], widened, added


def has_same_columns(state: TableState, schema_id: int) -> bool:
    """Whether an earlier schema differs from the present one at most in the descriptions of its columns."""
    then, now = state.iceberg.schemas().get(schema_id), state.iceberg.schema()
    return then is now or (then is not None and are_alike(then, now))


def are_alike(one: Schema, other: Schema) -> bool:
    old, new = ([(field.field_id, field.name, field.field_type) for field in each.fields] for each in (one, other))
    return old == new


@retry_collisions
def unsort_unless_in(store: Store, state: TableState, columns: Schema) -> None:
    """Clears a sort order that names a column which is about to go. Spark could not open the table with it."""
    if {field.source_id for field in state.iceberg.sort_order().fields} - index_by_id(columns).keys():
        store.reload(state.name).iceberg.update_sort_order().commit()


@retry_collisions
def describe_columns(store: Store, state: TableState, descriptions: Mapping[str, str]) -> TableState:
    """Returns the same state if it has these already. Names that are not among its columns are passed over."""
    texts = {name.lower(): text for name, text in descriptions.items()}
    if not (stale := [f.name for f in state.iceberg.schema().fields if texts.get(f.name.lower(), f.doc) != f.doc]):
        return state
    with store.reload(state.name).iceberg.update_schema() as update:
        for name in stale:
            update.update_column((name,), doc=texts[name.lower()])
    return store.reload(state.name)


def lost_columns(state: TableState, schema_id: int) -> list[str]:
    """Names the columns of an earlier schema that have since been dropped or renamed, wholly or in a nested field."""

    def fields(*columns: NestedField) -> set[tuple[int, str]]:
        return {(id_, field.name) for id_, field in index_by_id(Schema(*columns)).items()}

    then, now = state.iceberg.schemas().get(schema_id), state.iceberg.schema()
    if then is None or then is now:
        return []
    kept = fields(*now.fields)
    return [column.name for column in then.fields if not fields(column) <= kept]


def conform_settings(
    store: Store, state: TableState, sort_by: Sequence[str], properties: Mapping[str, str]
) -> TableState:
    table = state.iceberg
    order = [table.schema().find_column_name(field.source_id) for field in table.sort_order().fields]
    must_sort = bool(sort_by) and order != list(sort_by)
    if not must_sort and properties.items() <= table.properties.items():
        return state

    @retry_collisions
    def alter() -> None:
        with store.reload(state.name).iceberg.transaction() as transaction:
            # With a sort order Spark would otherwise sample each batch, computing it twice.
            transaction.set_properties({"write.distribution-mode": "hash", **properties})
            if must_sort:
                with transaction.update_sort_order() as update:
                    for column in sort_by:
                        update.asc(column, IdentityTransform())

    alter()
    return store.reload(state.name)


def describe(type_: IcebergType) -> str:
    """Formats a type for comparison: without field ids, and with a struct's fields sorted by name."""
    if isinstance(type_, StructType):
        return f"struct<{', '.join(sorted(f'{f.name}: {describe(f.field_type)}' for f in type_.fields))}>"
    if isinstance(type_, ListType):
        return f"array<{describe(type_.element_type)}>"
    if isinstance(type_, MapType):
        return f"map<{describe(type_.key_type)}, {describe(type_.value_type)}>"
    return str(type_)


def _widens(old: IcebergType, new: IcebergType) -> bool:
    if isinstance(old, DecimalType) and isinstance(new, DecimalType):
        return old.scale == new.scale and old.precision < new.precision
    return (type(old), type(new)) in {(IntegerType, LongType), (FloatType, DoubleType)}
