"""A set of declared tables, in the order in which data flows through them."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from lakehouse.declaring.options import a_table
from lakehouse.declaring.table import Table
from lakehouse.declaring.views import InlinedView, Readable, tables_of, with_views_below
from lakehouse.errors import DeclarationError
from lakehouse.execution.code import code_of
from lakehouse.planning.times import Duration, Instant, parse_duration, parse_instant
from lakehouse.spark.setup.jars import Jar


@dataclass(frozen=True, kw_only=True)
class Rebuilds:
    """Moves first builds, new versions, backlogs and backfills to separate runs. Live runs still do the repairs.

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
        name: Prefixes the names of the job and the sensors, so that one project can hold several pipelines. In a
            shared catalog, all tables that a pipeline of this name has run are the project's own.
        rebuilds: By default the live run rebuilds history too.
        parallel_steps: How many tables take new data in at once. Slices have their own limit.
        step_timeout: A step that takes longer is stopped, and tried again with twice the time.
        start_timeout: A run that Dagster has launched, and that has not begun after this long, is taken for dead.
    """

    def __init__(
        self,
        tables: Iterable[Readable],
        *,
        start: Instant,
        name: str = "lakehouse",
        rebuilds: Rebuilds | None = None,
        parallel_steps: int = 4,
        step_timeout: Duration = "30m",
        start_timeout: Duration = "5m",
    ) -> None:
        if type(parallel_steps) is not int or parallel_steps < 1:
            raise DeclarationError(f"parallel_steps is {parallel_steps!r}. Give a whole number from 1.")
        self.parallel_steps, self.step_timeout = parallel_steps, parse_duration(step_timeout, "step_timeout")
        if not self.step_timeout:
            raise DeclarationError('step_timeout is zero. Give a duration such as "30m".')
        if not isinstance(rebuilds, Rebuilds | None):
            raise DeclarationError(f"rebuilds is {rebuilds!r}. Write it as lh.Rebuilds(spark_config=..., tags=...).")
        self.rebuilds = rebuilds
        self.start_timeout = parse_duration(start_timeout, "start_timeout")
        self.start = parse_instant(start, "start")
        self.name = name
        self.tables, self.views = _with_all_read(tables)
        self.code = code_of(self.tables)
        seen: dict[str, Readable] = {}
        everything: list[Readable] = [*self.tables, *self.views]
        for table in everything:
            if (other := seen.setdefault(table.name.lower(), table)) is not table:
                raise DeclarationError(
                    f"{table.name} is declared twice, at {other.declared_at} and {table.declared_at}. Rename one."
                )
        for moved in (table for table in self.tables if table.renamed_from):
            former = str(moved.renamed_from).lower()
            if (other := seen.setdefault(former, moved)) is not moved:
                raise DeclarationError(
                    f"{moved.name} ({moved.declared_at}) is renamed from {moved.renamed_from}, but {other.name} "
                    f"({other.declared_at}) claims that name too. To use a name again, first deploy the rename alone, "
                    "and then take renamed_from out."
                )

    @property
    def jars(self) -> list[Jar]:
        """What Spark needs for its sources."""
        return list(dict.fromkeys(jar for table in self.tables for jar in table.jars))

    def __iter__(self) -> Iterator[Table]:
        return iter(self.tables)


def _with_all_read(items: Iterable[Readable]) -> tuple[list[Table], list[InlinedView]]:
    """The tables and the views among these, with all that they read or check."""
    given = [i if isinstance(i, InlinedView) else a_table(i, "An item of the pipeline", is_read=False) for i in items]
    given += [item.checked.subject for item in given if isinstance(item, Table) and item.checked]
    tables = with_upstream(t for item in given for t in tables_of(item))
    return tables, with_views_below([*given, *(read for table in tables for read in table.named)])


def with_upstream(tables: Iterable[Table]) -> list[Table]:
    """Returns the tables and all that they read, in dependency order."""
    graph: dict[Table, list[Table]] = {}
    waiting = deque(tables)
    while waiting:
        if (table := waiting.popleft()) not in graph:
            graph[table] = list(table.upstream)
            waiting += table.upstream
    return list(TopologicalSorter(graph).static_order())
