"""The manual's reference is what the code says, and its links lead somewhere.

To write the reference anew: python -m tests.test_reference
"""

import inspect
import re

import click

import lakehouse as lh
from lakehouse.cli.commands import main
from tests.support.command import ROOT

PAGE = ROOT / "docs" / "reference.md"


def signature(name, value):
    if hasattr(value, "model_fields"):
        fields = value.model_fields.items()
        return f"lh.{name}(*, {', '.join(f'{key}={field.default!r}' for key, field in fields)})"
    found = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return f"lh.{name}{found.replace(parameters=bare, return_annotation=found.empty)}"


def names():
    public = {name: getattr(lh, name) for name in sorted(lh.__all__, key=str.lower)}
    public |= {f"testing.{name}": getattr(lh.testing, name) for name in ("check", "evaluate")}
    for name, value in public.items():
        if name not in ("testing", "LakehouseError", "Pinned", "Table"):
            summary = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())
            yield f"- `{signature(name, value)}`  \n  {summary}"


def commands(group, path):
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
            continue
        context = click.Context(command)
        usage = " ".join(command.collect_usage_pieces(context)[1:])
        options = (each for each in command.params if isinstance(each, click.Option) and each.name != "module")
        records = filter(None, (option.get_help_record(context) for option in options))
        flags = "".join(f"\n  - `{flag}`{f': {text}' * bool(text)}" for flag, text in records)
        yield f"- `{f'{path} {name} {usage}'.strip()}`  \n  {' '.join(command.help.split())}{flags}"


def reference():
    parts = [
        "# Reference",
        "This page is generated from the code. `help(lh.query)` has more, and so on for each name.",
        "## Python",
        "`**options` are the [keywords of every table](tables.md#keywords-of-every-table).",
        "\n".join(names()),
        "## Commands",
        "Each command that loads definitions also takes `--module`.",
        "\n".join(commands(main, "lakehouse")),
    ]
    return "\n\n".join(parts) + "\n"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_up_to_date():
    assert PAGE.read_text() == reference()


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    broken, count = [], 0
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target, count = page.parent / path if path else page, count + 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert (broken, count > 200) == ([], True)


if __name__ == "__main__":
    PAGE.write_text(reference())
