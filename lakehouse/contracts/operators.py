"""An analyzed Spark plan as plain values. It is the same for SQL and DataFrame code, and for every kind of session."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

# The frames that the code is given have these aliases. An input's is followed by its name.
INPUT, LOOKUP = "_lakehouse_input_", "_lakehouse_lookup"

# These have rows that are written in the plan itself.
CONSTANT_ROWS = ("OneRowRelation", "LocalRelation", "Range")


@dataclass(frozen=True, eq=False)
class Expression:
    """A call has the function's name, in lower case, and an operator its symbol. The other names are:

    `#column` and `#alias`, with a `text` and an `id`; `#constant`; `#list`; `#subquery`; `#cast` and
    `#field`, with the type or the field as `text`; `#over`, of a function, its keys, its order and its frame; `#asc`
    and `#desc`; `#case`; and `#other` for whatever else computes a value from its arguments.
    """

    name: str
    arguments: Sequence["Expression"] = ()
    text: str = ""
    id: int | None = None

    def walk(self) -> Iterator["Expression"]:
        waiting = [self]
        while waiting:
            yield (part := waiting.pop())
            waiting += reversed(part.arguments)


@dataclass(eq=False)
class Operator:
    name: str
    text: str = ""
    """A join's type, an alias, a CTE's id, or else what may describe it in a message."""

    expressions: Sequence[Expression] = ()
    """Its conditions and its lists, in Spark's order. An empty list is left out."""

    children: list["Operator"] = field(default_factory=list)
    subqueries: list["Operator"] = field(default_factory=list)

    @property
    def lists(self) -> list[Sequence[Expression]]:
        return [each.arguments for each in self.expressions if each.name == "#list"]

    @property
    def is_given(self) -> bool:
        """Whether it is a frame that the code was given. What lies below is not the code's."""
        return self.name == "SubqueryAlias" and self.text.startswith((INPUT, LOOKUP))

    def walk(self) -> Iterator["Operator"]:
        waiting = [self]
        while waiting:
            yield (operator := waiting.pop())
            waiting += [*operator.children, *operator.subqueries]


@dataclass(frozen=True)
class Plan:
    root: Operator
    columns: Sequence[str]
    """The names of the result's columns."""

    types: Mapping[str, Mapping[str, str]]
    """The types of each input's columns."""

    is_deterministic: bool
    """Spark's own verdict, which knows how each UDF was declared. It does not count the clock."""
