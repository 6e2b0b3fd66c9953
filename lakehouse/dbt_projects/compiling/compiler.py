"""Compiles a project node by node. One that cannot run is left out with its readers, and the others go on."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from dbt.contracts.graph.nodes import BatchContext
from dbt_common.clients import agate_helper
from dbt_common.exceptions import DbtBaseException, DbtRuntimeError
from pyspark.errors import PySparkException

from lakehouse.column_names import quote
from lakehouse.dbt_projects.compilation import Compilation, Node, Seed, file_digests, seed_digest, text_digest
from lakehouse.dbt_projects.compiling import run_time, settings
from lakehouse.dbt_projects.compiling.history import WAY_OUT, why_it_keeps_history
from lakehouse.dbt_projects.compiling.lines import on_lines_of
from lakehouse.dbt_projects.compiling.questions import Questions
from lakehouse.dbt_projects.compiling.rows import Missing, WouldBe
from lakehouse.dbt_projects.compiling.session import Dbt, dbt_for
from lakehouse.dbt_projects.project import DbtProject
from lakehouse.dbt_projects.tables import Declared
from lakehouse.declaring.table import Table
from lakehouse.declaring.views import Readable
from lakehouse.errors import DeclarationError, LakehouseError, SetupError
from lakehouse.execution.context import Context
from lakehouse.operations.compiled import MISSING, visible_columns
from lakehouse.plans.explanation import Explanation
from lakehouse.spark.failures import explain
from lakehouse.spark.types import to_iceberg, to_spark
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.parsing import Refused, parse_if_possible

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)


class Compiled(NamedTuple):
    compilation: Compilation
    plans: dict[str, Explanation]
    """How each stored query is kept, by its name."""


class _Blocked(Exception):
    def __init__(self, by: Node) -> None:
        self.by = by


@contextmanager
def _unwrapping() -> Iterator[None]:
    """dbt wraps whatever is raised within a macro, and so also what we raise in answer to one."""
    try:
        yield
    except DbtBaseException as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, _Blocked | Refused | LakehouseError | PySparkException):
            cause = cause.__context__
        raise cause or error from None


def compile_project(project: DbtProject, context: Context) -> Compiled:
    with dbt_for(project) as dbt:
        files = file_digests(project.folder, dbt.watched)  # A file that is saved meanwhile must count as changed.
        compiler = _Compiler(dbt, context)
        compiler.compile_all()
        variables = {
            name: text_digest(os.environ[name]) if name in os.environ else "" for name in dbt.manifest.env_vars
        }
        nodes = list(compiler.declared.nodes.values())
        return Compiled(Compilation(nodes=nodes, watched=dbt.watched, files=files, variables=variables), compiler.plans)


class _Compiler:
    def __init__(self, dbt: Dbt, context: Context) -> None:
        self._dbt, self._context, self._would_be = dbt, context, WouldBe(context)
        self.declared, self.plans = Declared(dbt.project.folder, dbt.project.sources), dict[str, Explanation]()
        self._selected = {node.unique_id: node for node in dbt.selected()}
        self._groups = {group.name: group for group in dbt.manifest.groups.values()}
        stored = (node for node in dbt.manifest.nodes.values() if node.resource_type in ("model", "seed", "snapshot"))
        self._by_name = {settings.name_of(node).lower(): node for node in (*dbt.manifest.sources.values(), *stored)}
        self._ephemeral = {node.unique_id for node in dbt.manifest.nodes.values() if node.is_ephemeral}
        for id_ in self._ephemeral:  # dbt would write it into each reader, and errors could not name its file.
            dbt.manifest.nodes[id_].config.materialized = "view"
        self._started: set[str] = set()
        self._day = run_time.start_of_day(self._would_be.now)

    def compile_all(self) -> None:
        hooks = [node for node in self._dbt.manifest.nodes.values() if settings.kind_of(node) == "hook"]
        for given in (*self._selected.values(), *hooks):
            if given.unique_id not in self._started and given.resource_type not in ("analysis", "function"):
                self._compile(given)

    def _find(self, name: str, reader: Node) -> Readable:
        """The table or view of that name. It is compiled now if it has not been."""
        key = name.lower()
        if key == reader.name.lower():
            raise DeclarationError(f"It reads its own rows, so it keeps history that no query can give. {WAY_OUT}")
        if key not in self.declared.nodes:
            if (given := self._by_name.get(key)) is None:
                self.declared.add(Node(name=name, dbt_name=name, kind="source", file=reader.file))
            elif given.unique_id in self._started:
                raise DeclarationError(f"It reads {name}, which in turn reads it. Break this cycle.")
            else:
                self._compile(given)
        if (node := self.declared.nodes[key]).left_out:
            raise _Blocked(node)
        return self.declared.by_name[key]

    def _compile(self, given: Any) -> None:
        self._started.add(given.unique_id)
        kind = settings.kind_of(given)
        is_dbts = given.unique_id not in self._selected and kind not in ("source", "hook")
        node = Node(
            name=given.name if kind == "hook" else settings.name_of(given),
            dbt_name=given.name,
            kind="source" if is_dbts and kind != "view" else kind or "table",
            file=self._dbt.file_of(given),
            has_asset=is_dbts and given.unique_id not in self._ephemeral,
        )
        questions = Questions(node, self.declared, self._would_be, partial(self._find, reader=node))
        nodes = [node]
        with self._leaving_out(node), self._asking(questions):
            if node.kind == "hook":
                empty: dict[str, Any] = {"results": [], "schemas": [], "database_schemas": []}
                questions.answer(self._dbt.compiled(given, run_time.at(self._day) | empty))
                node.questions = []
            else:
                nodes = self._translated(given, node, questions)
        for each in nodes:
            if not each.left_out and each.kind != "hook":
                with self._leaving_out(each):
                    self._declare(each, questions)
            self.declared.keep(each)

    def _translated(self, given: Any, node: Node, questions: Questions) -> list[Node]:
        """Fills the node in. A test may become two."""
        node.options = settings.options_of(given, self._groups)
        if node.kind == "source":
            return [node]
        if getattr(given, "language", "sql") != "sql":
            raise DeclarationError("It is a Python model. Declare its function with lh.query, or leave it to dbt.")
        if settings.kind_of(given) is None:
            raise DeclarationError(f"It has the materialization {given.config.materialized}, which only dbt can run.")
        if node.kind == "seed":
            node.seed = self._seed(given, node)
        else:
            node.sql = self._sql(given, node, questions)
        self._try_hooks(given, node, questions)
        if node.kind == "snapshot":
            columns = self._columns(node, questions) if given.config.check_cols == "all" else []
            node.snapshot = settings.snapshot_of(given.config, columns)
        if node.kind != "test":
            return [node]
        subject = self._subject(given, node)
        return [
            node.model_copy(update={"name": node.name + suffix, "test": test, "sql": sql})
            for suffix, test, sql in settings.tests_of(given, subject.name, node.sql)
        ]

    def _sql(self, given: Any, node: Node, questions: Questions) -> str:
        if given.config.get("incremental_strategy") == "microbatch":  # All its batches are one.
            given.batch = BatchContext("all", given.config.begin.replace(tzinfo=UTC), _END_OF_TIME)

        def compile_at(time: datetime) -> str:
            return run_time.with_clock(self._dbt.compiled(given, run_time.at(time)), time)

        sql, code = compile_at(self._day), self._dbt.code_of(given)
        asked = list(node.questions)
        if run_time.has_time_baked_in(code, sql, self._day, compile_at):
            node.questions = asked
            questions.answer("SELECT current_date()")
        # A block or a YAML file has the template somewhere within it.
        text = (self._dbt.project.folder / node.file).read_text(encoding="utf-8")
        before = "\n" * text.count("\n", 0, max(0, text.find(given.raw_code)))
        sql = on_lines_of(before + given.raw_code, sql)
        if cause := why_it_keeps_history(given.config, code, parse_if_possible(sql)):
            raise DeclarationError(f"It keeps history that its inputs do not have: {cause}. {WAY_OUT}")
        for name in self.declared.statement(node, sql).tables:
            self._find(name, node)
        return sql

    def _seed(self, given: Any, node: Node) -> Seed:
        path, config = self._dbt.project.folder / node.file, given.config
        digest = seed_digest(path)
        try:
            table = agate_helper.from_csv(path, config.column_types, config.delimiter)
        except ValueError as error:
            raise DeclarationError(f"dbt cannot read it: {error}") from None
        types = zip(table.column_names, settings.seed_types(given, table), strict=True)
        schema = self._context.spark.session.range(0).selectExpr(
            *(f"CAST(NULL AS {t}) AS {quote(n)}" for n, t in types)
        )
        rows = [[None if value is None else str(value) for value in row] for row in table.rows]
        self._would_be.landed[node.name] = [list(table.column_names), *rows]
        columns = visible_columns(to_spark(to_iceberg(schema.schema)))
        return Seed(columns=columns, separator=config.delimiter, digest=digest)

    def _try_hooks(self, given: Any, node: Node, questions: Questions) -> None:
        if node.kind == "test":
            return
        asked, config = list(node.questions), given.config
        for template in [*(hook.sql for hook in (*config.pre_hook, *config.post_hook)), config.get("sql_header") or ""]:
            questions.answer(self._dbt.rendered(given, template, run_time.at(self._day)) if template else "")
        node.questions = asked
        node.skipped += ["GRANT"] if config.grants else []

    def _columns(self, node: Node, questions: Questions) -> list[str]:
        view = self.declared.declare(node.model_copy(update={"kind": "view"}))
        questions.depend_on_columns(view)
        return [name for name, _ in visible_columns(self._would_be.schema(view))]

    def _subject(self, given: Any, node: Node) -> Readable:
        """What a test is shown on: the node that it is written under, or else the last that it names."""
        manifest = self._dbt.manifest
        if not (id_ := getattr(given, "attached_node", None) or next(reversed(given.depends_on.nodes), None)):
            raise DeclarationError("It names no model or source, so there is nothing to show its result on.")
        return self._find(settings.name_of(manifest.nodes.get(id_) or manifest.sources[id_]), node)

    def _declare(self, node: Node, questions: Questions) -> None:
        found = self.declared.declare(node)
        if node.kind != "source":
            try:
                names = {name.lower() for name in self._would_be.schema(found).names}
            except LakehouseError:  # With other columns in its sources, it may run.
                for read in found.reads.values():
                    questions.depend_on_columns(read)
                raise
            if described := node.options.get("columns"):  # dbt lets a file describe columns that are long gone.
                node.options["columns"] = {name: text for name, text in described.items() if name.lower() in names}
        if isinstance(found, Table) and node.kind in ("table", "snapshot", "test"):
            schemas = {alias: self._would_be.schema(read) for alias, read in found.reads.items()}
            columns = {a: [Column(f.name, f.dataType.simpleString()) for f in fields] for a, fields in schemas.items()}
            self.plans[node.name] = found.explain({a: Columns(known, is_open=False) for a, known in columns.items()})
        self.declared.accept(node, found)

    @contextmanager
    def _asking(self, questions: Questions) -> Iterator[None]:
        """A question may have another node compiled, in the middle of this one."""
        outer = getattr(self._dbt.adapter, "warehouse", questions)
        self._dbt.adapter.warehouse = questions
        try:
            yield
        finally:
            self._dbt.adapter.warehouse = outer

    @contextmanager
    def _leaving_out(self, node: Node) -> Iterator[None]:
        try:
            with _unwrapping():
                yield
        except SetupError:
            raise
        except _Blocked as blocked:
            node.blocked_by = blocked.by.blocked_by or blocked.by.name
            node.left_out = f"It reads {blocked.by.dbt_name}, which is left out."
        except DbtBaseException as error:
            message = error.msg if isinstance(error, DbtRuntimeError) else str(error)
            line = re.search(r"^\s*line (\d+)$", message, re.MULTILINE)
            node.left_out = f"{node.file}:{line[1] if line else 1}: {' '.join(message.split())}"
        except PySparkException as error:
            node.left_out = f"{node.file}:1: {explain(error)}"
        except (Refused, LakehouseError) as error:
            node.compiled_for |= {error.name: MISSING} if isinstance(error, Missing) else {}
            node.left_out = self.declared.located(node, error)
