"""Runs the `lakehouse` command as a user would."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAKEHOUSE = str(Path(sys.executable).with_name("lakehouse"))


def lakehouse(*arguments, cwd, code=0, env=None, program=LAKEHOUSE):
    done = subprocess.run([program, *arguments], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
