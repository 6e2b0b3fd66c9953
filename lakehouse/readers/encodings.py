"""Asks chardet for a file's encoding."""

import codecs

import chardet

# A few rows of data cannot tell the many legacy encodings apart, so only the most common one is considered.
LEGACY = "cp1252"
_MARKED = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CANDIDATES = ["ascii", "utf-8", *_MARKED, LEGACY]


def encoding_of(sample: bytes, given: str | None) -> str:
    """Detects the encoding of `sample`. A byte-order mark, or the zero bytes of UTF-16, overrule the one `given`."""
    found = chardet.detect(sample, include_encodings=_CANDIDATES, no_match_encoding="utf-8")
    name = codecs.lookup(found["encoding"] or "utf-8").name.replace("ascii", "utf-8")
    return (codecs.lookup(given).name if given and name not in _MARKED else name).removesuffix("-sig")
