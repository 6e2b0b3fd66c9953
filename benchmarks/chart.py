"""Draws the chart of docs/benchmarks.md from that page's own tables, so that the two cannot differ."""

import sys
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from xml.sax.saxutils import escape

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
CHART = PAGE.parent / "images" / "benchmarks.svg"

# Each is a column of the first table under a heading.
_PANELS = [("Replay", "Time"), ("Live", "Median latency"), ("Live", "Cores"), ("One hop", "Median latency")]
_LINE, _LABELS, _LONGEST = 22, 200, 400


def column(page: str, heading: str, name: str) -> dict[str, str]:
    lines = page.partition(f"\n## {heading}\n")[2].splitlines()
    table = takewhile(_is_row, dropwhile(lambda line: not _is_row(line), lines))
    names, _, *rows = ([cell.strip(" *") for cell in line.strip("|").split("|")] for line in table)
    return {row[0]: row[names.index(name)] for row in rows}


def draw(page: str) -> str:
    lines = [line for heading, name in _PANELS for line in _panel(heading, name, column(page, heading, name))]
    body = "\n".join(f'<g transform="translate(12 {n * _LINE})">{line}</g>' for n, line in enumerate(lines, 1) if line)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABELS + _LONGEST + 90}" height="{len(lines) * _LINE}" '
        f'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="white"/>\n{body}\n</svg>\n'
    )


def _panel(heading: str, name: str, cells: dict[str, str]) -> Iterator[str]:
    values = {side: float(cell.split()[0].replace(",", "")) for side, cell in cells.items()}
    yield f'<text font-weight="bold">{escape(f"{heading}: {name.lower()}")}</text>'
    for side, value in values.items():
        length = round(_LONGEST * value / max(values.values()))
        colour = "#4f43dd" if side.startswith("lakehouse") else "#b4b8c0"
        yield (
            f'<text>{escape(side)}</text><rect x="{_LABELS}" y="-13" width="{length}" height="16" fill="{colour}"/>'
            f'<text x="{_LABELS + length + 6}">{escape(cells[side])}</text>'
        )
    yield ""


def _is_row(line: str) -> bool:
    return line.startswith("|")


if __name__ == "__main__":
    if "--check" not in sys.argv:
        CHART.write_text(draw(PAGE.read_text()))
    elif CHART.read_text() != draw(PAGE.read_text()):
        sys.exit("The chart does not show the figures of its page. Run: python -m benchmarks.chart")
