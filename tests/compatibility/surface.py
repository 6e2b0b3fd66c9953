"""Lists the public surface of today's code, and compares two listings.

To freeze a release's: python -m tests.compatibility.surface > surface.json
"""

import inspect
import json
from typing import get_args

import click

import lakehouse as lh
from lakehouse.cli import main

# What the manual names and no signature tells.
MEMBERS = {
    "Lake": ["attach", "catalog", "pin"],
    "Pinned": ["complete_partitions", "is_complete", "read", "snapshot_id"],
    "Table": ["asset_key", "name"],
}
READER_OPTIONS = {
    "timeZone": "UTC",
    "timestampFormat": "yyyy",
    "dateFormat": "yyyy",
    "epochUnit": "s",
    "decimal": ",",
    "nullValue": "NA",
    "encoding": "utf-8",
    "sep": ";",
    "delimiter": ";",
    "quote": "'",
    "escape": "'",
    "header": False,
    "multiLine": False,
}
# Only a run shows whether these are read, so a release's program must set each.
VARIABLES = [
    *("LAKEHOUSE_DEBUG", "LAKEHOUSE_HOME", "LAKEHOUSE_JARS", "LAKEHOUSE_LANDING", "SPARK_REMOTE"),
    *("PYICEBERG_CATALOG__LAKE__URI", "PYICEBERG_CATALOG__LAKE__WAREHOUSE"),
]
_NOT_CALLED_BY_USERS = {"Pinned", "Table", "LakehouseError", "BrokenContract", "testing"}
_REFUSED = {name: {"partition", "since", "retention", "max_lag"} for name in ("lh.reference", "lh.by_key")}


def listing():
    """An entry is "owner" or "owner: part", with the facts that a caller may rely on."""
    entries = [*_names("lh", lh), *_names("lh.testing", lh.testing), *_command("lakehouse", main)]
    for name, value in READER_OPTIONS.items():
        lh.Files("folder", options={name: value})  # raises if it is no longer taken
        entries.append((f"option: {name}", {}))
    return dict(sorted([*entries, *((f"environment: {name}", {}) for name in VARIABLES)]))


def breaks(frozen, today):
    """The entries on which a caller of `frozen` would stumble. Additions are none, unless they are required."""
    promised = {entry: {k: v for k, v in facts.items() if k != "required"} for entry, facts in frozen.items()}
    changed = {entry for entry in frozen if entry not in today or not promised[entry].items() <= today[entry].items()}
    required = {entry for entry, facts in today.items() if "required" in facts and entry.partition(": ")[0] in frozen}
    return sorted(changed | {entry for entry in required if "required" not in frozen.get(entry, {})})


def _names(prefix, module):
    for name in module.__all__:
        owner, value = f"{prefix}.{name}", getattr(module, name)
        yield owner, {}
        if name not in _NOT_CALLED_BY_USERS:
            yield from _parameters(owner, value)
        for member in MEMBERS.get(name, ()):
            if hasattr(value, member) or member in getattr(value, "__annotations__", {}):
                yield f"{owner}.{member}", {}
                if inspect.isfunction(method := getattr(value, member, None)):
                    yield from _parameters(f"{owner}.{member}", method)


def _parameters(owner, function):
    parameters = (p for p in inspect.signature(function, eval_str=True).parameters.values() if p.name != "self")
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in get_args(parameter.annotation):  # Unpack[a TypedDict]
                for name in options.__annotations__.keys() - _REFUSED.get(owner, set()):
                    required = {"required": True} if name in options.__required_keys__ else {}
                    yield f"{owner}: {name}", {"keyword": True, **required}
            continue
        facts = {"keyword": parameter.kind is not parameter.POSITIONAL_ONLY}
        facts |= {} if parameter.kind is parameter.KEYWORD_ONLY else {"position": position}
        facts |= {"required": True} if parameter.default is parameter.empty else {"default": repr(parameter.default)}
        yield f"{owner}: {parameter.name}", facts


def _command(owner, command, parent=None):
    yield owner, {}
    context = click.Context(command, parent, **command.context_settings)
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params if parent else command.get_params(context):  # --help is listed once
        info = parameter.to_info_dict()
        facts = {"required": True} if parameter.required else {"default": info["default"]}
        if parameter in arguments:
            yield f"{owner}: argument {arguments.index(parameter) + 1}", facts
            continue
        for flag in parameter.opts:
            yield f"{owner}: {flag}", facts | {"takes_value": not parameter.is_flag}
            for choice in info["type"].get("choices", ()):
                yield f"{owner}: {flag} {choice}", {}
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{owner} {name}", subcommand, context)


if __name__ == "__main__":
    lines = (f"  {json.dumps(entry)}: {json.dumps(facts)}" for entry, facts in listing().items())
    print("{", ",\n".join(lines), "}", sep="\n")
