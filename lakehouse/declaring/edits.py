"""Compares a table's declaration with the digests that its record has of it."""

from collections.abc import Mapping
from dataclasses import replace

from lakehouse.declaring.table import Table
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import NOTHING, Ranges


def has_its_shape(table: Table, progress: Progress) -> bool:
    """Whether the stored rows were built with the settings that the table declares."""
    return progress.shape == table.shape and progress.settings in ("", table.settings)


def is_redeclared(table: Table, progress: Progress) -> bool:
    """Whether the stored rows were built with other settings, or from tables of other names."""
    reads = {input_.table.name for input_ in table.inputs.values()}
    return reads != progress.inputs.keys() or not has_its_shape(table, progress)


def what_changed(table: Table, progress: Progress) -> str:
    """Says why `is_redeclared` holds."""
    if (reads := {input_.table.name for input_ in table.inputs.values()}) != progress.inputs.keys():
        return f"it read {' and '.join(sorted(progress.inputs))}, and now reads {' and '.join(sorted(reads))}"
    return _changed_settings(table, progress)


def is_of_other_kind(table: Table, progress: Progress) -> bool:
    return bool(progress.settings) and table.settings_under({})["kind"] not in progress.settings.split()


def is_edited(table: Table, progress: Progress) -> bool:
    """Whether other code last moved the table. What a release without fingerprints wrote counts as current."""
    return recognized(table, progress, {}).logic not in ("", table.fingerprint)


def with_shape(table: Table, progress: Progress) -> Progress:
    return replace(progress, version=table.version, shape=table.shape, settings=table.settings)


def _changed_settings(table: Table, progress: Progress) -> str:
    stored, declared = progress.settings.split(), table.settings_under({})
    changed = [name for name, digest in declared.items() if digest not in stored]
    if not stored:
        return f"its {' or '.join(changed)} changed"
    if is_of_other_kind(table, progress):
        return f"it has become an lh.{table.kind} from another kind of table"
    return f"its {' and '.join(changed)} changed" if changed else "one of its settings was taken away"


def recognized(table: Table, progress: Progress, formerly: Mapping[str, str]) -> Progress:
    """Gives a record the table's present digests, wherever it has others of the same declaration.

    Those are from before its inputs were renamed, which `formerly` tells, or from a record of format 2 or less. That
    has no `settings`, and only the first part of each fingerprint.
    """
    if progress.settings and progress.logic == table.fingerprint and not formerly:
        return progress
    settings = " ".join(table.settings_under(formerly).values())
    if progress.shape == table.shape_under(formerly) and progress.settings in ("", settings):
        progress = replace(progress, shape=table.shape, settings=table.settings)
    fingerprint = table.fingerprint_under(formerly)
    same = dict.fromkeys([fingerprint, fingerprint.partition(".")[0]], table.fingerprint)
    authors: dict[str, Ranges] = {}
    for author, ranges in progress.authors.items():
        author = same.get(author, author)
        authors[author] = authors.get(author, NOTHING) | ranges
    return replace(progress, logic=same.get(progress.logic, progress.logic), authors=authors)
