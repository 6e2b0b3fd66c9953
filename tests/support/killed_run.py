"""A run that kills itself in its n-th catalog commit: with the metadata written, and the pointer not yet moved.

That is after commit n - 1 and before commit n, so the values of n cover every moment that matters.
"""

import os
import signal

from pyiceberg.catalog.sql import SqlCatalog

from lakehouse.cli import main
from tests.support.forked import run_forked


def killed_in_commit(number, *arguments, cwd):
    """Runs the `lakehouse` command. False if it ended before that commit."""
    done = run_forked(_run, number, arguments, cwd=cwd)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


def _run(commits_left, arguments):
    write_metadata = SqlCatalog._write_metadata

    def write_and_maybe_die(*arguments, **keywords):
        nonlocal commits_left
        write_metadata(*arguments, **keywords)
        commits_left -= 1
        if commits_left == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    SqlCatalog._write_metadata = staticmethod(write_and_maybe_die)
    main(arguments, prog_name="lakehouse")
