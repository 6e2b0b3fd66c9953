"""Parses the text of an analyzed Spark plan, which is the same for SQL and DataFrame code, and for every session."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

FIRST_MARK = 9_000_000_000
"""An input's frame is an empty range that starts at this number or the next ones, so that the plan shows it."""

_LINE = re.compile(r"^((?:[ :] {2})*[:+]- )?([A-Z]\w*)(?: (.*))?$")
_ATTRIBUTE = re.compile(r"(\w*)`?#(\d+)")
_DEFINITION = re.compile(r"(.*) AS (.*)#(\d+)L?", re.DOTALL)


@dataclass(eq=False)
class Operator:
    name: str
    text: str
    plan: "Plan"
    children: list["Operator"] = field(default_factory=list)

    @cached_property
    def lists(self) -> list[list[str]]:
        """The entries of each list in its arguments."""
        return [split(part[1:-1]) for part in split(self.text) if part.startswith("[") and part.endswith("]")]

    @cached_property
    def below(self) -> list["Operator"]:
        """All that it reads, nearest first."""
        found = list(self.children)
        for operator in found:
            found += (child for child in operator.children if child not in found)
        return found

    @property
    def is_input(self) -> bool:
        start = re.match(r"\((\d+),", self.text)
        return self.name == "Range" and start is not None and int(start[1]) >= FIRST_MARK

    @cached_property
    def reads_input(self) -> bool:
        return any(operator.is_input for operator in self.below)

    def written_out(self, expression: str) -> str:
        """Replaces each attribute by its definition, down to the inputs' columns, which appear as `<name>`."""
        return self._written_out(expression, frozenset())

    def _written_out(self, expression: str, within: frozenset[str]) -> str:
        def definition(attribute: re.Match[str]) -> str:
            id_ = attribute[2] if attribute[2] in self.plan.definitions else self._namesake(attribute[1])
            if id_ is None or id_ in within or len(within) > 40:
                return "?"
            if id_ not in self.plan.written:
                owner, text = self.plan.definitions[id_]
                self.plan.written[id_] = owner._written_out(text, within | {id_})[:5000]
            return self.plan.written[id_]

        return re.sub(_ATTRIBUTE.pattern + "L?", definition, expression)

    def _namesake(self, name: str) -> str | None:
        """Spark gives the columns of a CTE new ids each time that it is used, and keeps their names."""
        return next((id_ for below in self.below for id_ in below.defined.get(name, ())), None)

    @cached_property
    def defined(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for entry in (entry for entries in self.lists for entry in entries):
            if match := _DEFINITION.fullmatch(entry):
                found.setdefault(match[2], []).append(match[3])
        return found


@dataclass
class Plan:
    operators: list[Operator] = field(default_factory=list)
    definitions: dict[str, tuple[Operator, str]] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)

    def named(self, *names: str) -> Iterator[Operator]:
        """The operators of these kinds that read an input, and not only lookups."""
        return (operator for operator in self.operators if operator.name in names and operator.reads_input)

    def output(self, column: str) -> str:
        """What a column of the result is, written out."""
        top = next(
            (operator.children[-1] for operator in self.operators[:2] if operator.name == "WithCTE"), self.operators[0]
        )
        for operator in (top, *top.below):  # A CTE is defined before the query that uses it.
            listed = operator.lists[-1] if operator.name in ("Project", "Aggregate") and operator.lists else []
            for entry in listed:
                if re.fullmatch(rf"{re.escape(column)}#\d+L?", name := entry.rpartition(" AS ")[2], re.IGNORECASE):
                    return operator.written_out(name)
        return "?"


def parse_plan(text: str) -> Plan:
    plan, path = Plan(), list[Operator]()
    for line in text.splitlines():
        match = _LINE.match(line)
        if match is None or bool(match[1]) != bool(path):  # A text in an expression may have line breaks.
            continue
        depth, operator = len(match[1] or "") // 3, Operator(match[2], match[3] or "", plan)
        del path[depth:]
        if path:
            path[-1].children.append(operator)
        path += [operator] * (depth + 1 - len(path))
        plan.operators.append(operator)
    ctes = {operator.text.split(",")[0]: operator for operator in plan.operators if operator.name == "CTERelationDef"}
    for operator in plan.operators:
        if operator.name == "CTERelationRef" and (cte := ctes.get(operator.text.split(",")[0])):
            operator.children.append(cte)
        if operator.name == "Expand" and len(operator.lists) == 2 and operator.lists[0]:  # as for a sliding window
            rows = [split(row[1:-1]) for row in operator.lists[0]]
            for name, *values in zip(operator.lists[1], *rows, strict=False):
                value = "null" if "null" in values else values[0]  # ROLLUP blanks a key in some of its sets.
                if (attribute := _ATTRIBUTE.search(name)) and value != name:
                    plan.definitions[attribute[2]] = operator, value
        is_over_input = any(child.is_input for child in operator.children)
        for entry in (entry for entries in operator.lists for entry in entries):
            if match := _DEFINITION.fullmatch(entry):
                plan.definitions[match[3]] = operator, f"<{match[2].lower()}>" if is_over_input else match[1]
    return plan


def split(text: str) -> list[str]:
    """Splits at the commas outside all brackets."""
    parts, depth, start = [], 0, 0
    for index, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            parts.append(text[start:index].strip())
            start = index + 1
    return [part for part in (*parts, text[start:].strip()) if part]


def shown(entries: Sequence[str]) -> str:
    """Expressions as a user might have written them."""
    return re.sub(r"#\d+L?|, (None|Some\([\w/]+\))|, spark_grouping_id#\w+", "", ", ".join(entries))[:80]
