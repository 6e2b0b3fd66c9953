"""`lakehouse pin`."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.declaring.options import a_table
from lakehouse.errors import LakehouseError
from lakehouse.operations.pinned import tag_together
from lakehouse.runtime.moments.together import at_common_moment, held_back
from lakehouse.runtime.view import View


def pin_tables(module: str | None, names: Sequence[str], tag: str | None, kept: timedelta, as_json: bool) -> None:
    if tag is not None and not re.fullmatch(r"(?!lakehouse_)[A-Za-z][\w-]*", tag, re.ASCII):
        raise LakehouseError("Give --tag letters, digits, - and _, with a letter first and no lakehouse_ in front.")
    with open_project(module) as (project, context):
        tables = list(dict.fromkeys(a_table(project.table(name), "TABLE") for name in names))
        view = View.of(context, tables)
        for table in (table for table in tables if not view.state(table)):
            raise LakehouseError(f"{table.name} has not been built. Start with: lakehouse run")
        moment = at_common_moment(view, tables)
        if tag:
            # Iceberg counts a tag's age from its snapshot, which may be old already.
            oldest = min((head.timestamp_ms for table in tables if (head := moment.built(table).head)), default=0)
            tag_together(moment, tables, tag, kept + (datetime.now(UTC) - datetime.fromtimestamp(oldest / 1000, UTC)))
    snapshots = {table.name: moment.built(table).head_id for table in tables}
    if as_json:
        print(json.dumps(snapshots))
    else:
        out.print("\n".join(f"{name}: snapshot {snapshot}" for name, snapshot in snapshots.items()))
    if awaited := held_back(view, tables):
        talk.print(f"A later moment waits for {awaited}.")
