"""Finds where each part of a parsed query stands in its text.

sqlglot records only the places of names, literals and calls. So the tree is laid along the tokens, by the form of each
part. Every name and literal must then fall where it is recorded. A part that does not fit gets no place.
"""

from collections.abc import Sequence
from contextlib import suppress

from sqlglot import Token, TokenType, exp

SPAN = "span"

_JOIN = "NATURAL? LEFT/RIGHT/FULL? INNER/OUTER/CROSS/SEMI/ANTI? JOIN? this"

# In a form, a word in lower case is an argument of the part, which may be absent or a list. Any other is a token, or
# several with `/` between them to choose from, and is optional if it ends in `?`. `_` is any one keyword or sign.
# What stands in braces is there only if the first argument in them is.
_FORMS: dict[type[exp.Expr], Sequence[str]] = {
    exp.Select: ["SELECT ALL? distinct expressions from_ joins laterals", "from_ joins SELECT distinct expressions"],
    exp.With: ["WITH RECURSIVE? expressions"],
    exp.CTE: ["alias AS? ( this )"],
    exp.Subquery: ["( this ) alias pivots joins", "this"],  # The parser puts an INTERSECT in brackets.
    exp.Table: ["{ catalog . } { db . } this alias pivots joins"],
    exp.TableAlias: ["AS? this { ( columns ) }", "AS? this AS? columns"],
    exp.Values: ["VALUES expressions alias", "( VALUES expressions ) alias"],
    exp.From: ["FROM this"],
    exp.Join: [f"{_JOIN} {{ ON on }} {{ USING ( using ) }} pivots", _JOIN],  # The parser adds a missing ON TRUE.
    exp.Lateral: ["LATERAL VIEW? OUTER? this alias"],
    exp.Pivot: ["PIVOT/UNPIVOT INCLUDE/EXCLUDE? NULLS? ( expressions FOR fields ) alias"],
    exp.Where: ["WHERE this"],
    exp.Group: ["GROUP_BY ALL? expressions ,? grouping_sets ,? rollup ,? cube"],
    exp.Rollup: ["WITH? ROLLUP { ( expressions ) }"],
    exp.Cube: ["WITH? CUBE { ( expressions ) }"],
    exp.GroupingSets: ["GROUPING_SETS ( expressions )"],
    exp.Having: ["HAVING this"],
    exp.Order: ["this ORDER_BY/SORT_BY/CLUSTER_BY/DISTRIBUTE_BY expressions"],
    exp.Cluster: ["CLUSTER_BY expressions"],
    exp.Limit: ["LIMIT expression"],
    exp.Offset: ["OFFSET expression"],
    exp.Distinct: ["DISTINCT expressions"],
    exp.WindowSpec: ["ROWS/RANGE BETWEEN? start PRECEDING/FOLLOWING? { AND end PRECEDING/FOLLOWING? }"],
    exp.Column: ["{ catalog . } { db . } { table . } this"],
    exp.Paren: ["( this )"],
    exp.Tuple: ["( expressions )", "expressions"],
    exp.Neg: ["- this"],
    exp.BitwiseNot: ["~ this"],
    exp.Not: ["NOT/! this", "this"],
    exp.Exists: ["EXISTS ( this )"],
    exp.Any: ["ANY/SOME this", "ANY/SOME ( this )"],
    exp.All: ["ALL this", "ALL ( this )"],
    exp.Case: ["CASE this ifs { ELSE default } END"],
    exp.If: ["WHEN this THEN true"],
    exp.Cast: ["CAST/TRY_CAST ( this AS to )", "this :: to", "to this"],
    exp.Lambda: ["expressions -> this", "( expressions ) -> this"],
    exp.Extract: ["EXTRACT ( this FROM expression )"],
    exp.Substring: ["SUBSTR/SUBSTRING ( this ,/FROM? start ,/FOR? length )"],
    exp.Trim: ["TRIM ( this { , expression } )", "TRIM ( BOTH/LEADING/TRAILING? expression ,/FROM? this )"],
    exp.Overlay: ["OVERLAY ( this ,/PLACING expression ,/FROM from_ ,/FOR? for_ )"],
    exp.StrPosition: ["POSITION ( substr ,/IN this ,? position )"],
    exp.Concat: ["expressions"],
    exp.Anonymous: ["_ ( expressions )"],
    exp.Star: ["_ { EXCEPT ( except_ ) }"],
    exp.Literal: [".? _"],
    **dict.fromkeys([exp.Identifier, exp.RawString, exp.HexString, exp.Null, exp.Boolean, exp.Var], ("_",)),
    **dict.fromkeys([exp.CurrentDate, exp.CurrentTimestamp, exp.CurrentUser, exp.Localtimestamp], ("_",)),
}
# These start with their argument `this`, and the forms tell what follows it.
_AFTER_THIS: dict[type[exp.Expr], Sequence[str]] = {
    exp.SetOperation: ["_ ALL/DISTINCT? expression"],
    exp.Alias: ["AS? alias", "AS? ( alias )"],
    exp.Aliases: ["AS? ( expressions )"],
    exp.Ordered: ["ASC/DESC? NULLS FIRST/LAST", "ASC/DESC?"],
    exp.Window: ["OVER/AS ( alias { PARTITION_BY/DISTRIBUTE_BY partition_by } order spec )", "OVER/AS alias"],
    exp.Filter: ["FILTER ( expression )"],
    exp.WithinGroup: ["WITHIN GROUP ( expression )"],
    exp.IgnoreNulls: ["IGNORE NULLS"],
    exp.RespectNulls: ["RESPECT NULLS"],
    exp.Bracket: ["[ expressions ]"],
    exp.In: ["NOT? IN query { ( expressions ) }"],
    exp.Between: ["NOT? BETWEEN low AND high"],
    exp.Is: ["IS NOT? expression"],
    exp.NullSafeEQ: ["<=> expression", "IS NOT DISTINCT FROM expression"],
    exp.NullSafeNEQ: ["IS DISTINCT FROM expression"],
    exp.BitwiseLeftShift: ["_ <? expression"],
    exp.BitwiseRightShift: ["_ >? expression"],
    exp.Add: ["+? expression"],  # The parts of INTERVAL 1 DAY 2 HOURS have no sign between them.
    exp.Binary: ["NOT? _ expression"],
}
_CLAUSES = ("where", "group", "having", "windows", "order", "cluster", "distribute", "sort", "limit", "offset")
_AROUND_A_CALL = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls, exp.Window)
_UNITS = ("YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND", "TO")
_DEPTH = {"(": 1, "[": 1, ")": -1, "]": -1}
_QUOTED = (TokenType.STRING, TokenType.RAW_STRING, TokenType.HEX_STRING, TokenType.IDENTIFIER)


class _Mismatch(Exception):
    pass


def place(tree: exp.Expr, tokens: Sequence[Token]) -> None:
    """Gives the parts of the tree their spans. `tokens` are those that it was parsed from."""
    layout = _Layout(tree, tokens)
    if layout.lay(tree, 0, must_end=True):
        return
    # The parser rearranges the steps of a pipe. The SELECTs and calls in them can still be found.
    for node in tree.walk():
        if SPAN not in node.meta and (start := layout.start_of(node)) is not None:
            layout.lay(node, start, must_end=isinstance(node, exp.Select))


class _Layout:
    def __init__(self, tree: exp.Expr, tokens: Sequence[Token]) -> None:
        self._tokens, self._at = tokens, 0
        self._index = {token.start: index for index, token in reversed(list(enumerate(tokens)))}
        names = {self._recorded(name) for name in tree.find_all(exp.Identifier)}
        self._words = [
            "" if index in names or token.token_type in _QUOTED else "_".join(token.text.upper().split())
            for index, token in enumerate(tokens)
        ]
        self._found: list[tuple[exp.Expr, int, int]] = []

    def lay(self, node: exp.Expr, start: int, *, must_end: bool) -> bool:
        """Returns whether the part fits from there on. If it `must_end`, only a closing bracket may follow it."""
        self._at, self._found = start, []
        try:
            self._part(node)
        except _Mismatch:
            return False
        if must_end and self._at < len(self._tokens) and self._word != ")":
            return False
        for part, first, end in self._found:
            part.meta[SPAN] = self._tokens[first].start, self._tokens[end - 1].end + 1
        return True

    def start_of(self, node: exp.Expr) -> int | None:
        """The first token of a call or a SELECT, as far as the recorded places tell."""
        if isinstance(node, exp.Select) and (recorded := self._all_recorded(node)):
            return next((i for i in reversed(range(min(recorded))) if self._words[i] == "SELECT"), None)
        while isinstance(node, _AROUND_A_CALL):
            node = node.this
        return self._recorded(node) if isinstance(node, exp.Anonymous) else None

    @property
    def _word(self) -> str:
        """The next token, if it is a keyword or a sign."""
        return self._words[self._at] if self._at < len(self._words) else ""

    def _recorded(self, node: exp.Expr) -> int | None:
        return self._index.get(node.meta.get("start", -1))

    def _all_recorded(self, node: exp.Expr) -> list[int]:
        return [index for part in node.walk() if (index := self._recorded(part)) is not None]

    def _part(self, node: exp.Expr) -> None:
        first, chain = self._at, [node]
        while self._word == "+":  # The tree has no part for this sign.
            self._at += 1
        self._argument(node, "with_")
        while _forms(chain[-1], after_this=True):  # A loop, since a chain of ORs or UNIONs may be long.
            chain.append(chain[-1].this)
        for part in reversed(chain):
            self._rest_of(part, is_innermost=part is chain[-1])
            if first < self._at and self._is_whole(part, first):
                self._found.append((part, first, self._at))

    def _is_whole(self, part: exp.Expr, first: int) -> bool:
        """The IN of `x NOT IN (1)` and the hours of INTERVAL 1 DAY 2 HOURS have no text that means them alone."""
        if isinstance(part, exp.Interval):
            return self._words[first] == "INTERVAL"
        return not isinstance(part.parent, exp.Not) or (first > 0 and self._words[first - 1] in ("NOT", "!"))

    def _rest_of(self, node: exp.Expr, *, is_innermost: bool) -> None:
        if isinstance(node, exp.Interval):
            self._interval()
        elif isinstance(node, exp.DataType):
            self._type()
        elif isinstance(node, exp.JSONExtract):
            self._path()
        elif forms := _forms(node, after_this=not is_innermost):
            if self._recorded(node) not in (None, self._at):
                raise _Mismatch
            self._one_of(node, forms)
        else:
            self._skip(node)
        if isinstance(node, exp.Query | exp.Values):
            self._clauses(node)

    def _one_of(self, node: exp.Expr, forms: Sequence[Sequence[str]]) -> None:
        if not any(self._fits(node, form) for form in forms):
            raise _Mismatch

    def _fits(self, node: exp.Expr, form: Sequence[str]) -> bool:
        at, found = self._at, len(self._found)
        with suppress(_Mismatch):
            self._form(node, form)
            return True
        self._at = at
        del self._found[found:]
        return False

    def _clauses(self, query: exp.Expr) -> None:
        waiting = [name for name in _CLAUSES if query.args.get(name)]
        while waiting:
            forms = ((name, ["WINDOW", name] if name == "windows" else [name]) for name in waiting)
            if (found := next((name for name, form in forms if self._fits(query, form)), None)) is None:
                raise _Mismatch
            waiting.remove(found)
        self._fits(query, ["LIMIT", "ALL"])  # The tree has no part for this.

    def _form(self, node: exp.Expr, form: Sequence[str]) -> None:
        is_absent = False
        for index, step in enumerate(form):
            if step == "{":
                is_absent = not node.args.get(next(name for name in form[index:] if name.islower()))
            elif step == "}" or is_absent:
                is_absent = is_absent and step != "}"
            elif step.islower():
                self._argument(node, step)
            elif self._word in step.removesuffix("?").split("/") or (step == "_" and self._at < len(self._words)):
                self._at += 1
            elif not step.endswith("?"):
                raise _Mismatch

    def _argument(self, node: exp.Expr, name: str) -> None:
        value = node.args.get(name)
        if isinstance(value, str):  # An edge of a frame, such as CURRENT ROW.
            self._form(node, value.upper().split())
            return
        for index, part in enumerate(value if isinstance(value, list) else [value] if value else []):
            if self._word == "," and (index or name == "joins"):
                self._at += 1
            self._part(part)

    def _interval(self) -> None:
        self._form(exp.Null(), ["INTERVAL?", "+/-?", "_"])
        while self._word.removesuffix("S") in _UNITS:
            self._at += 1

    def _type(self) -> None:
        self._form(exp.Null(), ["_"])
        if self._words[self._at - 1] == "INTERVAL":
            self._at -= 1
            self._interval()
        if self._word in ("(", "<"):
            self._to_closing(self._at, {"(": 1, "<": 1, ")": -1, ">": -1})
        self._fits(exp.Null(), ["COLLATE", "_"])

    def _path(self) -> None:
        while self._word in (":", ".", "["):
            self._at += self._word == ":" and self._words[self._at + 1 : self._at + 2] == ["["]
            if self._word == "[":
                self._to_closing(self._at, _DEPTH)
            else:
                self._form(exp.Null(), ["_", "_"])

    def _skip(self, node: exp.Expr) -> None:
        """Passes over a part of unknown form, up to its last name or literal and the brackets around that."""
        if not (recorded := self._all_recorded(node)):
            raise _Mismatch
        self._to_closing(max(recorded), _DEPTH)

    def _to_closing(self, last: int, depths: dict[str, int]) -> None:
        depth = 0
        while self._at <= last or depth:
            if self._at == len(self._words) or depth < 0:
                raise _Mismatch
            depth += depths.get(self._word, 0)
            self._at += 1


def _forms(node: exp.Expr, *, after_this: bool) -> Sequence[Sequence[str]]:
    nearest = next((base for base in type(node).__mro__ if base in _FORMS or base in _AFTER_THIS), exp.Expr)
    return [form.split() for form in (_AFTER_THIS if after_this else _FORMS).get(nearest, ())]
