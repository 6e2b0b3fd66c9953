"""Declares the nodes of a compiled project as views, queries, mirrors, histories and checks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lakehouse.column_names import quote
from lakehouse.dbt_projects import snapshots
from lakehouse.dbt_projects.compilation import COMMAND, Node, Question
from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.table import Checked, Table
from lakehouse.declaring.views import Readable, with_views_below
from lakehouse.errors import DeclarationError
from lakehouse.kinds.checks import plain_name
from lakehouse.kinds.external import external
from lakehouse.kinds.history import history
from lakehouse.kinds.mirror import mirror
from lakehouse.kinds.query import declare, tables_read
from lakehouse.kinds.view import ViewOptions, declare_view
from lakehouse.readers.files.reader import Files
from lakehouse.sql.parsing import Refused

ROW_DIGEST = "CAST(xxhash64(CAST(struct(*) AS string)) AS decimal(20, 0))"


class Declared:
    """A project's tables so far. Add each node after those that it reads."""

    def __init__(self, folder: Path, sources: Iterable[Readable]) -> None:
        self.folder = folder
        self.by_name: dict[str, Readable] = {source.name.lower(): source for source in sources}
        self.nodes: dict[str, Node] = {}
        self.own: list[Readable] = []
        self.question_checks: list[Table] = []

    def add(self, node: Node) -> Node:
        """Returns it as it is kept, which says if it is left out."""
        if not node.left_out and node.kind != "hook":
            try:
                self.accept(node, self.declare(node))
            except (Refused, DeclarationError) as error:
                node = node.model_copy(update={"left_out": self.located(node, error)})
        self.keep(node)
        return node

    def declare(self, node: Node) -> Readable:
        if node.kind == "source":
            return self.by_name.get(node.name.lower()) or self._external(node)
        if other := self.by_name.get(node.name.lower()):
            raise DeclarationError(f"{node.name} is declared at {other.declared_at} too. Rename one.")
        if node.seed:
            return self._seed(node)
        if node.snapshot:
            return self._snapshot(node)
        statement = self.statement(node, node.sql)
        reads = tables_read(statement, self.by_name)
        if node.test:
            subject = self.by_name[node.test.subject.lower()]
            checked = Checked(subject, node.test.name, node.test.only_warns)
            return declare(node.name, statement, reads, {**node.options, "asset_key": subject.asset_key}, checked)
        if node.kind == "view":
            options = {key: value for key, value in node.options.items() if key in ViewOptions.__optional_keys__}
            return replace(declare_view(node.name, statement, reads, options), has_asset=node.has_asset)
        return self._query(node, node.name, statement, reads, node.options)

    def accept(self, node: Node, found: Readable) -> None:
        self.by_name[node.name.lower()] = found
        if node.kind != "source":
            self.own.append(found)

    def keep(self, node: Node) -> None:
        """Even a node that is left out has its answers checked, since with others it might run."""
        self.nodes[node.name.lower()] = node
        checks = [self._check(node, question, number) for number, question in enumerate(node.questions, start=1)]
        self.question_checks += filter(None, checks)

    def statement(self, node: Node, sql: str) -> Statement:
        return Statement.of(sql, f"{self.folder / node.file}:1", self.by_name)

    def located(self, node: Node, error: Exception) -> str:
        """The message of an error, after its place within the project."""
        message = str(error).replace(f"{self.folder}/", "")
        if message.startswith(f"{node.file}:"):
            return message
        return f"{node.file}:{error.line if isinstance(error, Refused) else 1}: {message}"

    def _external(self, node: Node) -> Table:
        table = external(node.name, **node.options)
        return replace(table, declared_at=f"{self.folder / node.file}:1", has_asset=node.has_asset)

    def _seed(self, node: Node) -> Table:
        assert node.seed is not None
        path, schema = self.folder / node.file, ", ".join(f"{quote(name)} {type_}" for name, type_ in node.seed.columns)
        files = Files(path, "csv", options={"sep": node.seed.separator, "dbtSeed": True})
        table = mirror(node.name, files, schema=schema, max_loss=1, **node.options)
        return replace(table, declared_at=f"{path}:1", restarts_on_edit=True)

    def _snapshot(self, node: Node) -> Table:
        assert node.snapshot is not None
        shared: dict[str, Any] = {key: node.options[key] for key in ("group", "owners", "tags") if key in node.options}
        statement = self.statement(node, snapshots.rows_sql(node.snapshot, node.sql))
        rows = self._query(node, f"{node.name}__rows", statement, tables_read(statement, self.by_name), shared)
        changes = history(f"{node.name}__changes", rows, key=snapshots.key_of(node.snapshot), **shared)
        changes = replace(changes, declared_at=statement.place)
        statement = self.statement(node, snapshots.versions_sql(node.snapshot, "history"))
        options = {"description": f"The versions that dbt's snapshot {node.dbt_name} keeps.", **node.options}
        return self._query(node, node.name, statement, {"history": changes}, options)

    def _query(
        self, node: Node, name: str, statement: Statement, reads: Mapping[str, Readable], options: Mapping[str, Any]
    ) -> Table:
        compiled_for = dict(node.compiled_for)
        for view in with_views_below(reads.values()):
            compiled_for |= below.compiled_for if (below := self.nodes.get(view.name.lower())) else {}
        return declare(name, statement, reads, options, is_model=True, compiled_for=compiled_for)

    def _check(self, node: Node, question: Question, number: int) -> Table | None:
        """A check that fails once the question has another answer."""
        totals = f"SELECT count(*) AS answers, coalesce(sum({ROW_DIGEST}), 0) AS digest FROM ({question.sql})"
        sql = f"SELECT answers FROM ({totals}) WHERE answers <> {question.rows} OR digest <> {question.digest}BD"
        statement = self.statement(node, sql)
        if not statement.tables.keys() <= self.by_name.keys():
            return None
        reads = tables_read(statement, self.by_name)
        own = self.by_name.get((node.test.subject if node.test else node.name).lower())
        if (subject := own or next(iter(reads.values()), None)) is None:
            return None
        suffix = f"compiled_answer_{number}"
        name = suffix if subject.name == node.name else plain_name(f"{node.dbt_name}_{suffix}")
        text = f"A query whose answer dbt wrote into {node.dbt_name} still gives that answer. If not, run `{COMMAND}`."
        options = {"description": text, "asset_key": subject.asset_key}
        return declare(f"{node.name}__{suffix}", statement, reads, options, Checked(subject, name))
