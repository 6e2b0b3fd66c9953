"""Mirrors: a step reads a whole dump, and writes what differs."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from pyspark.sql import functions as F

from lakehouse.column_names import SIGN
from lakehouse.declaring.edits import is_edited
from lakehouse.declaring.screening import REJECTED
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.kinds.mirror import Mirror
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.readers.files.dumps import Dump, newest_dump, whole_folder
from lakehouse.readers.reader import Span, Unread
from lakehouse.runtime.create import CREATE, create, creation, require_current
from lakehouse.runtime.families.ingested.dumps import DIGEST, KEPT, NAME, Applying, digest_of, screened_rows, stopped
from lakehouse.runtime.families.ingested.ingest import source_state, with_fallbacks
from lakehouse.runtime.family import Family, Verdict
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.precedence import with_precedence
from lakehouse.runtime.view import View
from lakehouse.spark.columns import col
from lakehouse.spark.comparing.difference import count_if_same, difference, samples
from lakehouse.spark.types import to_iceberg
from lakehouse.storage.commits.claims import claims_on
from lakehouse.storage.commits.schemas import conform_columns
from lakehouse.storage.history.state import TableState
from lakehouse.writing.batch import Commit


class MirrorFamily(Family[Mirror], serves=Mirror):
    def due(self, view: View, table: Mirror) -> Due:
        if state := view.state(table):
            require_current(table, state)
        dump, wait = _next_dump(view.context, table, state, is_final=view.is_final)
        if dump is None or wait:
            return Due(is_polled=True, waits_for="" if state else f"files in {table.reader.path}")
        cause, size = f"the files of {dump.shown}", sum(file.size for file in dump.files)
        if state is None:
            return creation(table, cause)
        # A dump that others follow makes way for them, so that one turn applies all.
        step = Step(
            table.name,
            "mirror",
            cause,
            {dump.name: digest_of(table, dump)},
            size=size + state.size + 1,
            role="preparation" if dump.later else "live",
            plan=dump,
        )
        return Due(step, is_claimed=any(claim.exclusive for claim in claims_on(state)), is_polled=True)

    def run(self, view: View, table: Mirror, step: Step) -> Iterator[Commit]:
        if step.action == CREATE:
            yield create(view.context, table, table.output_schema(view.context.spark.session))
        else:
            state = view.built(table)
            if table.restarts_on_edit and is_edited(table, state.progress):
                state = _with_declared_columns(view.context, table, state)
            yield Applying(view.context, table, state, step.plan).run()

    def verify(self, view: View, table: Mirror, ranges: Ranges) -> Verdict:
        """Compares it with its dump, if that is still there. A row may be extra only if the dump has bad ones."""
        context = view.context
        if (state := view.state(table)) is None or DIGEST not in state.progress.cursor:
            return Verdict(table.name, "unbuilt")
        dump, stored = _find(context, table, state, goes_on=False), context.spark.at(state.iceberg, state.head_id)
        if dump is None or not _is_applied(table, state, dump):
            return Verdict(table.name, "stale", state.rows)

        def compare(span: Span) -> Verdict:
            screened = screened_rows(context, table, state, span).on_disk()
            dumped = context.spark.conformed(screened.accepted, state.iceberg)
            if (rows := count_if_same(stored, dumped)) is not None:
                return Verdict(table.name, "right", rows)
            screened = screened.counted()
            differing = difference(stored, dumped := context.spark.conformed(screened.accepted, state.iceberg))
            if screened.counts[REJECTED]:
                differing = differing.where(col(SIGN) < 0)
            lacking, extra = differing.agg(*(F.sum(F.greatest(col(SIGN) * n, F.lit(0))) for n in (-1, 1))).collect()[0]
            if lacking or extra:
                return Verdict(table.name, "wrong", stored.count(), lacking, extra, samples(differing))
            return Verdict(table.name, "right", stored.count())

        return with_fallbacks(context, table, dump.span(source_state(context, table, None, None)), compare)

    def fill(self, context: Context, table: Mirror, ranges: Ranges, listener: Listener) -> tuple[int, bool]:
        """Reads the dump that is due, or else the last one again, and takes it as it is."""
        before = context.store.reload(table.name)

        def apply(state: TableState) -> Commit | None:
            if (dump := _find(context, table, state)) is None:
                raise stopped(table, f"{table.reader.path} has no dump.")
            return Applying(context, table, _with_declared_columns(context, table, state), dump, is_trusted=True).run()

        commit = with_precedence(context, table, apply)
        assert commit is not None
        listener.committed(commit)
        return commit.written, commit.state.iceberg.schema() != before.iceberg.schema()

    def waits_for(self, view: View, table: Mirror) -> str:
        return "a new dump" if table.is_newest else "a change to its files"

    def warnings(self, view: View, table: Mirror) -> Mapping[str, str]:
        if not ((state := view.state(table)) and (kept := state.progress.cursor.get(KEPT))):
            return {}
        return {
            "kept": f"{table.name} keeps {kept:,} of its rows that its files lack, since a bad row there has no "
            f"readable key and may be any of them. Mend it, or let them go: lakehouse backfill {table.name} --all"
        }

    def unread(self, view: View, table: Mirror) -> Unread:
        try:
            dump, wait = _next_dump(view.context, table, view.state(table), is_final=False)
        except LakehouseError:  # `due` tells of this.
            return Unread()
        return Unread((), [f"{dump.shown} is still being written, it seems"], [wait]) if dump and wait else Unread()


def _with_declared_columns(context: Context, table: Mirror, state: TableState) -> TableState:
    return conform_columns(context.store, state, to_iceberg(table.output_schema(context.spark.session)), anew=True)


def _next_dump(
    context: Context, table: Mirror, state: TableState | None, *, is_final: bool
) -> tuple[Dump | None, timedelta]:
    """The dump that is yet to be applied, and how long to wait for it."""
    dump = _find(context, table, state)
    if dump is None or (_is_applied(table, state, dump) if state else not dump.files):
        return None, timedelta(0)
    try:
        return dump, dump.time_to_wait(context.clock(), is_final=is_final)
    except LakehouseError as error:
        raise stopped(table, str(error)) from None


def _find(context: Context, table: Mirror, state: TableState | None, *, goes_on: bool = True) -> Dump | None:
    source, applied = source_state(context, table, None, None), state.progress.cursor.get(NAME, "") if state else ""
    try:
        if table.is_newest:
            return newest_dump(table.reader, source, applied, goes_on=goes_on)
        return whole_folder(table.reader, source)
    except LakehouseError as error:
        raise stopped(table, str(error)) from None


def _is_applied(table: Mirror, state: TableState, dump: Dump) -> bool:
    return state.progress.cursor.get(DIGEST) == digest_of(table, dump)
