"""`lakehouse doctor`."""

import os
from collections.abc import Iterable
from contextlib import ExitStack

from rich.text import Text

from lakehouse.cli.project import open_project
from lakehouse.cli.signals import stopped_by
from lakehouse.cli.spark_server import running_server
from lakehouse.cli.terminal import out, talk, without_controls
from lakehouse.execution.context import Context
from lakehouse.operations.doctor import Check, Doctor
from lakehouse.spark.failures import explain
from lakehouse.spark.setup.catalog import jars_for, without_secrets
from lakehouse.spark.setup.jars import require_jars, require_java
from lakehouse.spark.setup.settings import REMOTE_VARIABLE

_OPENS = "The project loads, and PyIceberg opens the catalog"


def examine(module: str | None) -> bool:
    """Prints a line for each check, and returns whether all have passed."""
    with ExitStack() as stack:
        report, is_remote = _Report(), bool(os.environ.get(REMOTE_VARIABLE) or running_server())

        def open_() -> None:
            report.context = stack.enter_context(open_project(module))[1]
            report.context.store.catalog.table_exists("lakehouse.doctor")

        report.run([] if is_remote else [Check("Java is there", require_java, "")])
        report.run([Check(_OPENS, open_, "Check the catalog's address and login, in lh.Lake or PyIceberg's settings.")])
        if (context := report.context) and _OPENS in report.passed:
            jars, doctor = jars_for(context.store.properties), Doctor(context)
            report.run(
                [] if is_remote else [Check("The jars are there", lambda: require_jars(jars), "", ["Java is there"])]
            )
            try:
                report.run(doctor.checks())
            finally:
                report.run(
                    [Check("Nothing is left behind", doctor.clean_up, "Drop any table named lakehouse_doctor_*.")]
                )
    return not report.has_failed


class _Report:
    def __init__(self) -> None:
        self.context: Context | None = None
        self.passed, self.has_failed = set[str](), False

    def run(self, checks: Iterable[Check]) -> None:
        for check in checks:
            if not self.passed.issuperset(check.needs):
                self._say("skipped", "yellow", check.name)
                continue
            try:
                with talk.status(without_controls(check.name)):
                    remark = check.attempt()
            except Exception as error:
                if stopped_by():
                    raise
                self.has_failed = True
                self._say("FAILED", "red", f"{check.name}: {explain(error).rstrip('.')}. {check.fix}".strip())
            else:
                self.passed.add(check.name)
                self._say("ok", "green", f"{check.name} ({remark})" if remark else check.name)

    def _say(self, outcome: str, style: str, text: str) -> None:
        text = without_secrets(text, self.context.store.properties) if self.context else text
        out.print(Text.assemble((f"{outcome:<8}", style), without_controls(text)), soft_wrap=True)
