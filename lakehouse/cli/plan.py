"""`lakehouse plan`."""

import json
from dataclasses import asdict

from rich.filesize import decimal
from rich.text import Text

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk, without_controls
from lakehouse.operations.plan import Planned, plan

_STYLES = {"stop": "red", "wait": "yellow", "rebuild": "yellow"}


def show_plan(module: str | None, as_json: bool) -> bool:
    """Returns whether every table would go on."""
    with open_project(module) as (_, context):
        items = plan(context)
    for item in items:
        if as_json:
            print(json.dumps(asdict(item)))
        else:
            _show(item)
    stopped = [item.table for item in items if item.action == "stop"]
    if stopped:
        talk.print(f"Would stop: {', '.join(stopped)}.", style="red")
    elif not items:
        talk.print("The lake already follows this code.")
    elif not as_json:
        talk.print(f"Deploying this reads {decimal(sum(item.bytes for item in items))}. Nothing was changed.")
    return not stopped


def _show(item: Planned) -> None:
    size = f", reading {decimal(item.bytes)}" if item.bytes else ""
    action = (f"{item.action}{size}", _STYLES.get(item.action, "green"))
    out.print(Text.assemble((without_controls(item.table), "bold"), f" ({item.change}): ", action))
    later = f" ({decimal(item.backfill_bytes)} to read)" if item.backfill_bytes else ""
    out.print(f"  {item.detail}{later}", soft_wrap=True)
    for warning in item.warnings:
        out.print(f"  Warning: {warning}", style="yellow", soft_wrap=True)
