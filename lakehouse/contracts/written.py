"""Reads expressions as Spark writes them in a plan. What has no shape that a proof needs becomes `#other`."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lakehouse.contracts.operators import Expression

_TOKEN = re.compile(r"-?INTERVAL '[^']*' [A-Z]+(?: TO [A-Z]+)?|[()\[\], ]|[^()\[\], ]+")
_COLUMN = re.compile(r"(\w*)#(\d+)L?((?:\..*)?)")
_SUBQUERY = re.compile(r"(scalar-subquery|exists|list|lateral-subquery)#\d+")
# From the loosest to the tightest. Spark brackets nearly all of them.
_OPERATORS = (("OR",), ("AND",), ("=", "<=>", "<", "<=", ">", ">=", "IN"), ("+", "-"), ("*", "/", "%", "div"))


class _Brackets(NamedTuple):
    opening: str
    items: list["_Item"]


_Word = list[str | _Brackets]
_Item = list[_Word]


def read_expressions(text: str, odd_names: Mapping[str, str]) -> list[Expression]:
    """`odd_names` gives the true name of each column that has another in the text."""
    return list(map(_Reader(odd_names).item, _nested(text)))


def _nested(text: str) -> list[_Item]:
    """Splits at commas into items, those at spaces into words, and those into texts and brackets."""
    open_ = [_Brackets("", [[[]]])]
    for token in _TOKEN.findall(text):
        items = open_[-1].items
        if token in ("(", "["):
            items[-1][-1].append(inner := _Brackets(token, [[[]]]))
            open_.append(inner)
        elif token in (")", "]"):
            if open_.pop().opening + token not in ("()", "[]"):
                raise ValueError(f"the brackets do not match in: {text[:80]}")
        elif token == ",":
            items.append([[]])
        elif token == " ":
            items[-1].append([])
        else:
            items[-1][-1].append(token)
    if len(open_) > 1:
        raise ValueError(f"a bracket is not closed in: {text[:80]}")
    return open_[0].items


def _text_of(word: _Word) -> str:
    return "".join(piece if isinstance(piece, str) else _bracketed(piece) for piece in word)


def _bracketed(brackets: _Brackets) -> str:
    inside = ",".join(" ".join(map(_text_of, item)) for item in brackets.items)
    return f"({inside})" if brackets.opening == "(" else f"[{inside}]"


def _head(word: _Word) -> str:
    return word[0] if isinstance(word[0], str) else ""


class _Reader(NamedTuple):
    odd_names: Mapping[str, str]

    def item(self, item: _Item) -> Expression:
        words = [word for word in item if word]
        heads = list(map(_head, words))
        if len(words) == 1:
            return self._word(words[0])
        if heads[-2:-1] == ["AS"] and (column := self._word(words[-1])).name == "#column":
            return Expression("#alias", [self.item(words[:-2])], column.text, column.id)
        if heads[-3:-1] in (["ASC", "NULLS"], ["DESC", "NULLS"]):
            return Expression(f"#{heads[-3].lower()}", [self.item(words[:-3])])
        if heads[-1:] == ["windowspecdefinition"]:
            return Expression("#over", [self.item(words[:-1]), *self._word(words[-1]).arguments])
        if len(words) == 2 and _SUBQUERY.fullmatch(heads[0]) and _text_of(words[1]).startswith("["):
            return Expression("#subquery", self._word(words[1]).arguments)
        outside = _outside_cases(heads)
        for symbols in _OPERATORS:
            for index in reversed(outside):
                if heads[index] in symbols and len(words[index]) == 1 and 0 < index < len(words) - 1:
                    return Expression(heads[index], [self.item(words[:index]), self.item(words[index + 1 :])])
        if heads[:2] == ["CASE", "WHEN"] and outside == [len(words) - 1]:
            return self._case(words[1:-1], heads[1:-1])
        if heads[:1] == ["distinct"]:
            return self.item(words[1:])
        parts = list(map(self._word, words))
        if all(part.name == "#constant" for part in parts):
            return Expression("#constant", text=" ".join(map(_text_of, words)))
        return Expression("#other", parts)

    def _case(self, words: _Item, heads: Sequence[str]) -> Expression:
        starts = [index for index in _outside_cases(heads) if heads[index] in ("WHEN", "THEN", "ELSE")]
        ends = [*starts[1:], len(words)]
        return Expression("#case", [self.item(words[start + 1 : end]) for start, end in zip(starts, ends, strict=True)])

    def _word(self, word: _Word) -> Expression:
        first, rest = word[0], word[1:]
        if isinstance(first, _Brackets):
            inside = self._arguments(first)
            if first.opening == "[":
                return self._followed_by(Expression("#list", inside), rest)
            return self._followed_by(inside[0] if len(inside) == 1 else Expression("#other", inside), rest)
        if first.startswith("-") and (rest or not re.match(r"-[\d.]|-$", first)):
            return Expression("-", [self._word([first[1:], *rest] if first[1:] else rest)])
        if _SUBQUERY.fullmatch(first) and "-" in first:
            return Expression("#subquery")
        if column := _COLUMN.fullmatch(first):
            found = Expression("#column", text=self.odd_names.get(column[1], column[1]), id=int(column[2]))
            return self._followed_by(found, [column[3], *rest] if column[3] else rest)
        if rest and isinstance(rest[0], _Brackets) and rest[0].opening == "(":
            return self._followed_by(self._call(first.lower(), rest[0]), rest[1:])
        if re.search(r"#\d", _text_of(word)):  # such as ~n#1
            columns = [self._word([found[0]]) for found in _COLUMN.finditer(first)]
            return self._followed_by(Expression("#other", columns), rest)
        return Expression("#constant", text=_text_of(word))

    def _call(self, name: str, brackets: _Brackets) -> Expression:
        if name in ("cast", "try_cast", "ansi_cast"):
            words = brackets.items[0]
            if "as" in (heads := [_head(word) if word else "" for word in words]):
                index = len(heads) - 1 - heads[::-1].index("as")
                return _cast(self.item(words[:index]), " ".join(map(_text_of, words[index + 1 :])))
        arguments = self._arguments(brackets)
        if name.endswith("$"):  # an object of Scala's, such as currentrow$()
            return Expression("#constant", text=name.removesuffix("$"))
        if name == "some" and len(arguments) == 1 and arguments[0].name == "#constant":  # an optional setting
            return arguments[0]
        texts = [each.text if each.name == "#constant" else None for each in arguments]
        if "None" in texts:  # An optional argument is missing, and only settings follow.
            settings = arguments[texts.index("None") :]
            arguments = arguments[: texts.index("None")] + [each for each in settings if each.name != "#constant"]
        return Expression(name, arguments)

    def _arguments(self, brackets: _Brackets) -> list[Expression]:
        return [] if brackets.items == [[[]]] else list(map(self.item, brackets.items))

    def _followed_by(self, value: Expression, pieces: Sequence[str | _Brackets]) -> Expression:
        """Applies the fields and indexes after a value. A Python UDF's call is followed by an id."""
        for piece in pieces:
            if isinstance(piece, _Brackets):
                value = Expression("#other", [value, *self._arguments(piece)])
            elif piece.startswith("."):
                for field in piece[1:].split("."):
                    value = Expression("#field", [value], field)
            else:
                value = Expression("#other", value.arguments if piece.startswith("#") else [value])
        return value


def _cast(value: Expression, type_: str) -> Expression:
    if type_ == "string" and value.name == "#constant" and re.fullmatch(r"0x([0-9A-F]{2})*", value.text):
        return Expression("#constant", text=bytes.fromhex(value.text[2:]).decode(errors="replace"))
    return Expression("#cast", [value], type_)


def _outside_cases(heads: Sequence[str]) -> list[int]:
    """The places of the words that are not within a CASE. Its END counts as outside."""
    depth, outside = 0, []
    for index, head in enumerate(heads):
        depth += (head == "CASE") - (head == "END")
        if depth == 0:
            outside.append(index)
    return outside
