"""The files of the take-rate pipeline, which `init` copies and `demo` runs."""

import re
from datetime import date
from pathlib import Path

from lakehouse.errors import LakehouseError

# The wheel's list of them is in pyproject.toml.
FILES = (
    "definitions.py",
    "workspace.yaml",
    "assets/__init__.py",
    "assets/raw.py",
    "assets/cleaned.py",
    "assets/features.py",
    "assets/model.py",
    "resources/__init__.py",
    "sensors/__init__.py",
)
START_VARIABLE = "TAKE_RATE_START"

_README = """\
# {name}

A `lakehouse` pipeline: `assets/` says what exists, `resources/` where it runs and `sensors/` when.

```sh
mkdir -p .lakehouse/landing/impressions
echo '{{"impression_id": "1", "profile_id": "p", "title_id": "t", "event_time": "{start}T09:00:00Z"}}' \\
  > .lakehouse/landing/impressions/first.jsonl
lakehouse run
lakehouse sql "SELECT * FROM features.take_rate"
lakehouse dev
```
"""


def folder() -> Path:
    """Returns the template's folder. An editable install has no packaged copy, and uses the checkout's own."""
    packaged = Path(__file__).with_name("project")
    return packaged if packaged.is_dir() else Path(__file__).parents[2]


def write_project(target: Path, start: date) -> None:
    texts = {name: (folder() / name).read_text() for name in FILES}
    texts["assets/__init__.py"] = re.sub(r"\d{4}-\d\d-\d\d", str(start), texts["assets/__init__.py"])
    if taken := [name for name in texts if (target / name).exists()]:
        raise LakehouseError(f"{target / taken[0]} already exists. Nothing was written. Choose a new folder.")
    extras = {
        ".gitignore": ".lakehouse/\n__pycache__/\n",
        "README.md": _README.format(name=target.resolve().name, start=start),
    }
    texts |= {name: text for name, text in extras.items() if not (target / name).exists()}
    for name, text in texts.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)
