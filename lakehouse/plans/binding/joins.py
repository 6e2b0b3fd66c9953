"""Reads a FROM and a WHERE into a core."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from lakehouse.column_names import quote
from lakehouse.plans.binding.filters import lift
from lakehouse.plans.binding.scope import ELSEWHERE, Scope, Slot, Term, columns_of
from lakehouse.plans.core import Core, Guard, Link
from lakehouse.plans.nodes import Node
from lakehouse.sql import functions
from lakehouse.sql.clock import readings
from lakehouse.sql.columns import Column, are_alike
from lakehouse.sql.expressions import called, conjuncts, require_only, require_understood
from lakehouse.sql.names import ctes_for, name_of
from lakehouse.sql.parsing import Edit, Parsed, Span, Unproven, is_placed, span_of

_KEEPS_LEFT, _KEEPS_RIGHT = ("LEFT", "FULL", "ANTI"), ("RIGHT", "FULL")

Derive = Callable[[str, Mapping[str, Node]], Node]
"""Builds the node for a text of our own, in which some names stand for these nodes."""


@dataclass
class Draft:
    """What a SELECT and its correlated subqueries share while they are read."""

    parsed: Parsed
    build: Callable[[exp.Expr, Scope | None], Node]
    read_lateral: Callable[["Joins", exp.Expr], Sequence[str]]
    stamps: Collection[Span]
    core: Core = field(default_factory=Core)
    edits: list[Edit] = field(default_factory=list)
    """These put each slot's frame in the place of its table or subquery."""

    nullable: set[int] = field(default_factory=set)
    """The slots whose columns an outer join has filled with nulls."""

    def text(self, node: exp.Expr, edits: Sequence[Edit] = ()) -> str:
        return self.parsed.of(node, [*edits, *self.edits]) if is_placed(node) else ""

    def times_in(self, node: exp.Expr) -> list[Span]:
        """Where a part reads the clock, other than for a stamp or in what has been replaced."""
        spans = (reading.span for reading in readings(self.parsed.tokens_in(span_of(node))))
        replaced = [*self.stamps, *(span for span, _ in self.edits)]
        return [span for span in spans if not any(start <= span[0] < end for start, end in replaced)]

    def add(self, slot: Slot, span: Span, template: str) -> int:
        index = len(self.core.slots)
        self.core.slots.append(slot)
        self.edits.append((span, template.replace("_s", f"_s{index}", 1)))
        return index


class Joins:
    """One FROM, read from left to right as Spark joins it."""

    def __init__(self, draft: Draft, scope: Scope) -> None:
        self.draft, self.scope = draft, scope
        self.slots: set[int] = set()
        self.linear: set[int] = set()
        self.shared: dict[int, Term] = {}
        self.conditions: list[exp.Expr] = []
        """What the joins have after ON, but for the parts that were lifted."""

    def read(self, select: exp.Select) -> None:
        if first := select.args.get("from_"):
            self._start(first.this)
        for join in select.args.get("joins") or ():
            self._join(join)
        for view in select.args.get("laterals") or ():
            self._lateral(view)

    def term(self, node: exp.Expr) -> Term:
        return self.scope.term(node, self.draft.text)

    def constrain(self, conditions: Sequence[exp.Expr], narrowed: Collection[int]) -> None:
        """Notes what some conditions prove, given that rows of the `narrowed` slots count only where they hold."""
        core = self.draft.core
        for conjunct in conditions:
            if not (term := self.term(conjunct)).is_bound or ELSEWHERE in term.slots:
                continue
            if term.slot is not None and term.slot in narrowed and term.sql:
                core.filters.setdefault(term.slot, []).append(term)
            if len(term.slots) == 2:
                for to in term.slots & set(narrowed):
                    core.guards.append(Guard(min(term.slots - {to}), to, conjunct, self.scope))
        for one, other, is_null_safe in (pair for each in conditions for pair in self._equalities(each)):
            self.link(one, other, narrowed, is_null_safe=is_null_safe)

    def link(self, one: Term, other: Term, narrowed: Collection[int], *, is_null_safe: bool = False) -> None:
        for here, there in ((one, other), (other, one)):
            if here.slot is None or there.slot is None or here.slot == there.slot or there.slot not in narrowed:
                continue
            # The nulls that an outer join fills in stand in no row of the slot, so they must match nothing.
            is_real = here.slot not in self.draft.nullable or (here.is_plain and not is_null_safe)
            if is_real and all(term.sql and term.value.is_exact for term in (here, there)):
                link = Link(here.slot, there.slot, here, there, "equal" if is_null_safe else "unequal")
                self.draft.core.links.append(link)

    def _equalities(self, condition: exp.Expr | None) -> list[tuple[Term, Term, bool]]:
        """The pairs of terms that are equal wherever the condition holds, and whether two nulls count as equal."""
        found = []
        for part in conjuncts(condition):
            if isinstance(part, exp.EQ | exp.NullSafeEQ):
                found.append((self.term(part.this), self.term(part.expression), isinstance(part, exp.NullSafeEQ)))
            elif isinstance(part, exp.Or):
                first, *others = map(self._equalities, part.flatten())
                found += [pair for pair in first if all(_has(other, pair) for other in others)]
        return found

    def _start(self, table: exp.Expr) -> None:
        """Reads the first table, or joins in brackets."""
        if _is_bracketed(table):
            require_only(self.draft.parsed, table, "this", "joins")
            self._start(table.this)
        else:
            slot, columns = self._slot(table)
            self.scope.visible += columns
            self.slots, self.linear = {slot}, {slot}
        for join in table.args.get("joins") or ():
            self._join(join)

    def _slot(self, table: exp.Expr) -> tuple[int, list[Term]]:
        draft, pivots = self.draft, table.args.get("pivots")
        if pivots and not isinstance(table.parent, exp.From):  # It would apply to all that is joined before it.
            raise Unproven(f"{draft.parsed.shown(pivots[0])} after a join")
        name = (pivots and pivots[-1].alias) or alias_of(table) or f"_t{len(draft.core.slots)}"
        slot = Slot(draft.build(table, self.scope.outer), name, [] if pivots else names_given(table))
        index = draft.add(slot, _before_joins(draft.parsed, table), f"_s AS {quote(name)}")
        self.scope.by_alias[name.lower()] = columns = columns_of(slot, index)
        if slot.node.columns.is_open and not slot.names:
            self.scope.open[name.lower()] = index
        return index, columns

    def _side(self, table: exp.Expr) -> "Joins":
        """Reads the right side of a join, whose own conditions cannot name the left's columns."""
        side = Joins(self.draft, Scope(self.scope.outer, self.scope.stands_alone))
        side._start(table)
        if any(condition.find(exp.Query) for condition in side.conditions):
            raise Unproven(f"the subquery in {self.draft.parsed.shown(table)}")
        self.scope.by_alias |= side.scope.by_alias
        self.scope.open |= side.scope.open
        self.scope.has_guessed |= side.scope.has_guessed
        self.conditions += side.conditions
        return side

    def _join(self, join: exp.Join) -> None:
        draft, kind = self.draft, join.kind if join.kind in ("SEMI", "ANTI") else join.side or "INNER"
        require_only(draft.parsed, join, "this", "on", "using", "side", "kind", "method")
        if isinstance(join.this, exp.Lateral) and kind in ("INNER", "LEFT") and not (join.method or _using(join)):
            self._lateral(join.this)
            self.conditions += conjuncts(join.args.get("on"))
            return
        left, was_open = list(self.scope.visible), dict(self.scope.open)
        right = self._side(join.this)
        pairs = self._pairs(join, left, right.scope.visible, was_open)
        self.scope.visible = [*left, *right.scope.visible]
        narrowed = self.linear if kind not in _KEEPS_LEFT else set()
        narrowed = narrowed | right.linear if kind not in _KEEPS_RIGHT else narrowed
        on = join.args.get("on")
        conditions = [part for part in conjuncts(on) if not (is_placed(part) and lift(self, part, narrowed))]
        self.conditions += conditions
        self.constrain(conditions, narrowed)
        for one, other in pairs:
            self.link(one, other, narrowed)
        if kind == "FULL":
            equal = [*pairs, *((one, other) for one, other, safe in self._equalities(on) if not safe)]
            self._share(equal if len(right.slots) == 1 else [], min(right.slots))
        self._settle(kind, right, draft.parsed.shown(join))
        if kind not in ("SEMI", "ANTI"):
            paired = {term.identity for pair in pairs for term in pair}
            merged = [_merged(kind, one, other) for one, other in pairs]
            self.scope.visible = [*merged, *(term for term in self.scope.visible if term.identity not in paired)]
        else:  # The condition of a later join may name other columns that are spelled like these.
            self.scope.visible, self.scope.open = [*(one for one, _ in pairs), *_without(left, pairs)], was_open
            for alias in right.scope.by_alias:
                self.scope.by_alias.pop(alias)
            if any(condition.find(exp.Query) for condition in conditions):
                raise Unproven(f"the subquery in {draft.parsed.shown(join)}")

    def _settle(self, kind: str, right: "Joins", shown: str) -> None:
        filled = self.slots if kind in _KEEPS_RIGHT else set()
        filled = filled | right.slots if kind in ("LEFT", "FULL") else filled
        self.draft.nullable |= filled
        self.slots = self.slots | right.slots
        self.linear = (self.linear | (right.linear if kind in ("INNER", "RIGHT") else set())) - filled
        self.shared = {} if kind == "RIGHT" else self.shared
        for slot in self.slots - self.linear:
            self.draft.core.constructs.setdefault(slot, shown)

    def _share(self, pairs: Iterable[tuple[Term, Term]], right: int) -> None:
        members, before = {key.identity for key in self.shared.values()}, self.shared
        self.shared = {}
        for pair in pairs:
            here, there = pair if pair[1].slot == right else pair[::-1]
            if not (there.slot == right and there.is_plain and there.value.is_exact and here.value.is_exact):
                continue
            if here.slot is not None and here.slot in self.linear and here.is_plain:
                found = {here.slot: here}
            else:
                found = before if here.one_of and here.one_of <= members else {}
            types = [key.value.type for key in found.values()]
            if found and all(are_alike(type_, there.value.type) for type_ in types):
                self.shared = {**found, right: there}
                return

    def _pairs(
        self, join: exp.Join, left: list[Term], right: list[Term], was_open: dict[str, int]
    ) -> list[tuple[Term, Term]]:
        """The columns that USING or NATURAL makes equal."""
        names = _using(join)
        if join.method:
            if join.method != "NATURAL" or self.scope.open:
                raise Unproven(self.draft.parsed.shown(join))
            self.draft.core.is_natural = True
            theirs = {(term.value.name or "").lower() for term in right}
            names = [name for term in left if (name := term.value.name) and name.lower() in theirs]
        newly_open = {alias: slot for alias, slot in self.scope.open.items() if alias not in was_open}
        sides = Scope(visible=left, open=was_open), Scope(visible=right, open=newly_open)
        return [(sides[0].resolve(exp.column(name)), sides[1].resolve(exp.column(name))) for name in names]

    def _lateral(self, lateral: exp.Expr) -> None:
        """Adds the columns that a generator or a subquery gives for each row."""
        draft, alias = self.draft, lateral.args.get("alias") or lateral.this.args.get("alias")
        require_only(draft.parsed, lateral, "this", "view", "outer", "alias")
        names = [column.name for column in alias.columns] if alias else []
        if is_generator := called(lateral.this) in functions.GENERATORS:
            require_understood(draft.parsed, lateral.this)
            if lateral.this.find(exp.Query) or not names:
                raise Unproven(f"{draft.parsed.shown(lateral)}, which does not name its columns")
            is_exact = self.term(lateral.this).value.is_exact
        else:
            given = draft.read_lateral(self, lateral.this)
            names = names or list(given)
        if (
            (join := lateral.parent)
            and isinstance(join, exp.Join)
            and (on := join.args.get("on"))
            and on.find(exp.Query)
        ):
            raise Unproven(f"the subquery in {draft.parsed.shown(join)}")
        prefix = f"{quote(alias.name)}." if alias and alias.name else ""
        values = (Column(name, is_exact=is_generator and is_exact) for name in names)
        columns = [
            Term(prefix + quote(value.name or ""), f"@{id(lateral)}.{value.name}", frozenset([ELSEWHERE]), value)
            for value in values
        ]
        self.scope.visible = [*self.scope.visible, *columns]
        self.scope.by_alias[alias.name.lower() if alias else ""] = columns


def alias_of(table: exp.Expr) -> str:
    return table.alias or (table.name if isinstance(table, exp.Table) else "")


def names_given(table: exp.Expr) -> Sequence[str]:
    """Those that an alias such as `t(a, b)` gives its columns, where it is read or where its CTE is."""
    cte = ctes_for(table).get(name_of(table)) if isinstance(table, exp.Table) and table.name else None
    return table.alias_column_names or (cte.alias_column_names if cte else [])


def _is_bracketed(table: exp.Expr) -> bool:
    inner = table.this if isinstance(table, exp.Subquery) else None
    return inner is not None and bool(
        isinstance(inner, exp.Table)
        or (isinstance(inner, exp.Subquery) and (inner.args.get("joins") or _is_bracketed(inner)))
    )


def _before_joins(parsed: Parsed, table: exp.Expr) -> Span:
    """In brackets, the parser makes the joins a part of their first table."""
    start, end = span_of(table)
    if joins := table.args.get("joins"):
        return start, parsed.tokens_in((start, span_of(joins[0])[0]))[-1].end + 1
    return start, end


def _using(join: exp.Join) -> list[str]:
    return [name.name for name in join.args.get("using") or ()]


def _without(terms: Sequence[Term], pairs: Sequence[tuple[Term, Term]]) -> list[Term]:
    return [term for term in terms if all(term.identity != one.identity for one, _ in pairs)]


def _has(equalities: Iterable[tuple[Term, Term, bool]], wanted: tuple[Term, Term, bool]) -> bool:
    sides = {wanted[0].identity, wanted[1].identity}
    return any({one.identity, other.identity} == sides and safe == wanted[2] for one, other, safe in equalities)


def _merged(kind: str, left: Term, right: Term) -> Term:
    """The one column that USING leaves of two."""
    if kind != "FULL":
        return right if kind == "RIGHT" else left
    type_ = left.value.type if left.value.type == right.value.type else None
    return Term(
        f"coalesce({left.sql}, {right.sql})",
        f"coalesce {left.identity} {right.identity}",
        left.slots | right.slots,
        replace(left.value, type=type_, is_exact=left.value.is_exact and right.value.is_exact),
        one_of=left.one_of | right.one_of if left.one_of and right.one_of else frozenset(),
    )
