"""A small line chart, as asset metadata."""

import base64
from collections.abc import Sequence
from xml.sax.saxutils import escape

import dagster as dg

# Dagster shows Markdown inline only below a thousand characters, which is room for about this many points.
MAX_POINTS = 24
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 340, 8, 72


def chart(points: Sequence[tuple[object, float]]) -> dg.MetadataValue[str]:
    """The last few (label, value) pairs as a line, with its extremes and its first and last labels."""
    if not (points := points[-MAX_POINTS:]):
        return dg.MetadataValue.md("Nothing yet")
    values = [value for _, value in points]
    low, high = min(values), max(values)
    step = (_RIGHT - _LEFT) / max(1, len(values) - 1)
    heights = [(value - low) / (high - low) if high > low else 0.5 for value in values]
    line = " ".join(f"{_LEFT + i * step:.0f},{_BOTTOM - h * (_BOTTOM - _TOP):.0f}" for i, h in enumerate(heights))
    first, last = (escape(str(points[index][0])[:16]) for index in (0, -1))
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="350" height="92" font-size="10" font-family="sans-serif" '
        f'fill="gray"><path d="M{line}{"z" * (len(values) == 1)}" fill="none" stroke="#67f" stroke-width="2" '
        f'stroke-linecap="round"/><text y="12">{high:.4g}</text><text y="75">{low:.4g}</text>'
        f'<text x="{_LEFT}" y="90">{first}</text><text x="{_RIGHT}" y="90" text-anchor="end">{last}</text></svg>'
    )
    return dg.MetadataValue.md(f"![chart](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})")
