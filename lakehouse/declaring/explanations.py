"""How each kind other than a query is kept up to date, for `lakehouse explain`."""

from lakehouse.plans.explanation import Explanation

_PROMISED = "Its kind promises that"
_NEW_INPUT = "The files or messages that are new."
_NEAR = "The inputs within reach of the times that it writes."
_LOGGED = Explanation(
    True, "keys", "Each change in its log bears on one key.", "The new changes, and the stored rows of their keys."
)

OF_KINDS = {
    "source": Explanation(True, "ingest", "Each record is read once.", _NEW_INPUT),
    "reference": Explanation(True, "ingest", "Each record replaces the row of its key.", _NEW_INPUT),
    "mirror": Explanation(True, "ingest", "Only the rows that differ are written.", "All its files, and its own rows."),
    "external": Explanation(True, "external", "Another engine writes it.", "Nothing."),
    "by_row": Explanation(
        True, "rows", f"{_PROMISED} each row is computed alone.", "The changed rows, and its lookups."
    ),
    "by_time": Explanation(True, "time", f"{_PROMISED} a row depends only on nearby times.", _NEAR),
    "by_key": Explanation(
        True, "keys", f"{_PROMISED} a row depends only on its key.", "The inputs' rows for the changed keys."
    ),
    "interval_join": Explanation(True, "time", "Rows meet only if they are close in time.", _NEAR),
    "aggregate": Explanation(
        True, "time", "Its metrics can be merged.", "The new rows, and the stored totals of their windows."
    ),
    "union": Explanation(True, "rows", "Each row is passed on alone.", "The new rows."),
    "as_of_join": Explanation(
        True,
        "time",
        "A row needs only the last right row of its key.",
        "The new left rows, a summary of the right rows before them, and the right rows since.",
    ),
    "trailing": Explanation(
        True, "time", "Its metrics can be merged.", "The rows at the edges of its windows, and the tiles between."
    ),
    "latest": _LOGGED,
    "history": _LOGGED,
    "sink": Explanation(True, "sink", "It is called with each batch of changes.", "The changes of its input."),
}
