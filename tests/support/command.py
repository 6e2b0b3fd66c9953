"""Runs the `lakehouse` command as a user would."""

import subprocess
import sys
from pathlib import Path

from lakehouse.cli import main
from tests.support.forked import run_forked

ROOT = Path(__file__).parents[2]
LAKEHOUSE = str(Path(sys.executable).with_name("lakehouse"))


def lakehouse(*arguments, cwd, code=0, env=None, program=None):
    """In a process of its own: of this `program`, or else a forked one."""
    if program:
        done = subprocess.run([program, *arguments], cwd=cwd, env=env, capture_output=True, text=True)
    else:
        done = run_forked(_main, arguments, cwd=cwd, env=env)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _main(arguments):
    main(arguments, prog_name="lakehouse")
