"""dbt-spark's adapter without a connection. It asks a `Warehouse`, and so can change nothing anywhere."""

from collections.abc import Sequence
from typing import Any, Protocol

import agate
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.contracts.connection import AdapterResponse
from dbt.adapters.spark.column import SparkColumn
from dbt.adapters.spark.impl import SparkAdapter
from dbt_common.clients.agate_helper import table_from_data_flat
from dbt_common.exceptions import CompilationError


class Warehouse(Protocol):
    def kind_of(self, name: str) -> str | None:
        """Gives "table" or "view", if there is one of that name."""

    def columns_of(self, name: str) -> list[tuple[str, str]]: ...

    def answer(self, sql: str) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        """The names of the result's columns, and its rows."""


class LakeAdapter(SparkAdapter):
    warehouse: Warehouse

    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[AdapterResponse, agate.Table]:
        names, rows = self.warehouse.answer(sql)
        records = self.connections.process_results(list(names), rows[:limit])
        return AdapterResponse("OK"), table_from_data_flat(list(records), names)

    def get_relation(self, database: str, schema: str, identifier: str) -> BaseRelation | None:
        kind: Any = self.warehouse.kind_of(f"{schema}.{identifier}")
        return self.Relation.create(schema=schema, identifier=identifier, type=kind) if kind else None

    def get_columns_in_relation(self, relation: BaseRelation) -> list[SparkColumn]:
        columns = self.warehouse.columns_of(f"{relation.schema}.{relation.identifier}")
        return [
            SparkColumn(name, type_, table_schema=relation.schema, table_name=relation.identifier, column_index=index)
            for index, (name, type_) in enumerate(columns)
        ]

    def list_relations_without_caching(self, schema_relation: BaseRelation) -> list[BaseRelation]:
        raise CompilationError("It lists a schema's tables, and nothing would tell it of a new one. Name its tables.")

    def commit(self) -> None:
        """There is no transaction."""
