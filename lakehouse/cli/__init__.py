"""The `lakehouse` command. Each command imports what it needs, so that `--help` is instant."""

from lakehouse.cli.commands import main

__all__ = ["main"]
