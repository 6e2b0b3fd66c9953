"""A set of declared tables, in the order in which data flows through them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from lakehouse.errors import DeclarationError
from lakehouse.kinds.declaring import a_table
from lakehouse.kinds.table import Table
from lakehouse.planning.times import Instant, parse_instant
from lakehouse.runtime.code import code_of


@dataclass(frozen=True, kw_only=True)
class Rebuilds:
    """Gives history runs of its own: first builds, new versions, backlogs and backfills. Live runs keep the repairs.

    Args:
        spark_config: Goes on top of the `pyspark` resource's. With Spark Connect, name a larger server as
            `spark.remote`, since a session cannot resize the one that it is given.
        tags: For the runs that the sensor starts, such as the resources of a pod.
    """

    spark_config: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)


class Pipeline:
    """The given tables and all that they read.

    Args:
        start: The first partition that Dagster shows. Earlier rows are processed all the same.
        name: Prefixes the names of the job and the sensors, so that one project can hold several pipelines.
        rebuilds: By default the live run rebuilds history too.
    """

    def __init__(
        self, tables: Iterable[Table], *, start: Instant, name: str = "lakehouse", rebuilds: Rebuilds | None = None
    ) -> None:
        if not isinstance(rebuilds, Rebuilds | None):
            raise DeclarationError(f"rebuilds is {rebuilds!r}. Write it as lh.Rebuilds(spark_config=..., tags=...).")
        self.rebuilds = rebuilds
        self.start = parse_instant(start, "start")
        self.name = name
        self.tables = with_upstream(a_table(table, "An item of the pipeline") for table in tables)
        self.code = code_of(self.tables)
        seen: dict[str, Table] = {}
        for table in self.tables:
            if (other := seen.setdefault(table.name.lower(), table)) is not table:
                raise DeclarationError(
                    f"{table.name} is declared twice, at {other.declared_at} and {table.declared_at}. Rename one."
                )

    def __iter__(self) -> Iterator[Table]:
        return iter(self.tables)


def with_upstream(tables: Iterable[Table]) -> list[Table]:
    """Sources first, and every table after all that it reads."""
    graph: dict[Table, list[Table]] = {}
    waiting = list(tables)
    while waiting:
        if (table := waiting.pop(0)) not in graph:
            graph[table] = list(table.upstream)
            waiting += table.upstream
    return list(TopologicalSorter(graph).static_order())
