"""dbt itself, on the Spark at hand, as the judge of what a project's tables should hold."""

import csv
import json
import math
import re
import tempfile
from collections import defaultdict
from datetime import date
from pathlib import Path
from unittest.mock import patch

from dbt.adapters.spark import session
from dbt.cli.main import dbtRunner

_NOW = re.compile(r"(?i)\b(?:current_timestamp\b(?:\s*\(\s*\))?|now\s*\(\s*\))")
_TODAY = re.compile(r"(?i)\bcurrent_date\b(?:\s*\(\s*\))?")


def _literal(value):
    """dbt-spark's own `session` method writes None as a word, rounds long numbers and escapes no quote."""
    if value is None:
        return "NULL"
    text = value.isoformat() if isinstance(value, date) else str(value)
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run_dbt(spark, folder, schema, *arguments, now=None):
    """Its results. It works in the current catalog of `spark`, and with `now` its queries see that time."""

    def execute(cursor, sql, *parameters):
        sql = sql % parameters if parameters else sql
        if now:
            sql = _TODAY.sub(f"DATE '{now.date()}'", _NOW.sub(f"TIMESTAMP '{now.isoformat()}'", sql))
        try:
            cursor._df = spark.sql(sql)
        except Exception as error:
            raise session.DbtRuntimeError(str(error)) from error

    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(session.Cursor, "execute", execute),
        patch.object(session.SessionConnectionWrapper, "_fix_binding", staticmethod(_literal)),
    ):
        output = {"type": "spark", "method": "session", "host": "127.0.0.1", "schema": schema, "threads": 2}
        Path(scratch, "profiles.yml").write_text(json.dumps({"own": {"target": "prod", "outputs": {"prod": output}}}))
        paths = [f"--{name}={scratch}" for name in ("profiles-dir", "target-path", "log-path")]
        quiet = ["--no-send-anonymous-usage-stats", "--no-version-check", "--log-level=none", "--log-level-file=none"]
        done = dbtRunner().invoke([*arguments, f"--project-dir={folder}", "--profile=own", *paths, *quiet])
    if done.exception:
        raise done.exception
    return list(done.result)


def built_by_dbt(results):
    """The names of the tables and views that it has built."""
    nodes = (result.node for result in results if result.status == "success")
    return [f"{node.schema}.{node.alias}" for node in nodes if node.resource_type in ("model", "seed", "snapshot")]


def difference(ours, theirs):
    """Says how two frames differ, if they do. Columns go by name, and sums of floats may be rounded otherwise."""
    own, other = (sorted((name.lower(), type_) for name, type_ in rows.dtypes) for rows in (ours, theirs))
    if own != other:
        return f"columns {sorted(set(own) ^ set(other))}"
    own, other = (_sorted_rows(rows) for rows in (ours, theirs))
    if len(own) != len(other):
        return f"{len(own):,} rows, not {len(other):,}"
    wrong = {
        name
        for one, two in zip(own, other, strict=True)
        for name, first, second in zip(sorted(map(str.lower, ours.columns)), one, two, strict=True)
        if not _is_close(first, second)
    }
    return f"values of {', '.join(sorted(wrong))}" if wrong else None


def _sorted_rows(rows):
    found = rows.select(*(f"`{name}`" for name in sorted(rows.columns, key=str.lower))).collect()
    return sorted(found, key=lambda row: [f"{v:.6g}" if isinstance(v, float) else repr(v) for v in row])


def _is_close(one, other):
    are_floats = isinstance(one, float) and isinstance(other, float)
    return math.isclose(one, other, rel_tol=1e-9) or repr(one) == repr(other) if are_floats else one == other


class ChangingSeeds:
    """Deletes some rows of each file, brings deleted ones back, and gives others a value of another row."""

    def __init__(self, paths, draw):
        self._paths, self._draw, self._deleted = paths, draw, defaultdict(list)

    def change(self):
        for path in self._paths:
            with path.open(newline="", encoding="utf-8-sig") as file:
                header, *rows = filter(None, csv.reader(file))
            draw, deleted = self._draw, self._deleted[path]
            columns = [index for index, name in enumerate(header) if not name.lower().endswith("id")]
            for _ in range(1 + len(rows) // 30 if len(rows) > 3 else 0):
                if deleted and draw.random() < 0.7:
                    rows.append(deleted.pop(0))
                deleted.append(rows.pop(draw.randrange(len(rows))))
                if columns:
                    column = draw.choice(columns)
                    draw.choice(rows)[column] = draw.choice(rows)[column]
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([header, *rows])
