"""Puts into words what a batch has read. Sizes are those of the stored files."""

from collections.abc import Mapping

from rich.filesize import decimal

from lakehouse.planning.steps import Step


def for_step(step: Step) -> str:
    """A step's size counts all the files in its range of times, of which it may need only the new ones."""
    return f"At most {decimal(step.size)} of its input, for {step.cause}" if step.size else ""


def whole_inputs(sizes: Mapping[str, int]) -> str:
    return f"All of {_listed(sizes)}" if sizes else "No table"


def changes_only(sizes: Mapping[str, int]) -> str:
    cause = f"The changes in {_listed(sizes)}" if sizes else "What the clock has moved"
    return f"{cause}, and the rows that this leads to"


def _listed(sizes: Mapping[str, int]) -> str:
    return " and ".join(f"{name} ({decimal(size)})" for name, size in sizes.items())
