"""Reads the objects of an analyzed plan, which a classic session has in its Java process.

Their JSON would take fewer calls, but it leaves out the rows of an `Expand`, and so the bounds of a sliding window.
"""

from typing import Any

from lakehouse.contracts.operators import Expression, Operator

_NAMES = {
    "And": "AND",
    "Or": "OR",
    "EqualTo": "=",
    "EqualNullSafe": "<=>",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
    "Add": "+",
    "TimestampAddInterval": "+",
    "TimestampAddYMInterval": "+",
    "DateAddYMInterval": "+",
    "Subtract": "-",
    "UnaryMinus": "-",
    "Multiply": "*",
    "Divide": "/",
    "IntegralDivide": "div",
    "Remainder": "%",
    "InSubquery": "IN",
    "CaseWhen": "#case",
    "OuterReference": "outer",
    "PythonUDF": "#other",
    "ScalaUDF": "#other",
}
_AS_WRITTEN = {"DatetimeSub": ("-", "start", "interval"), "SubtractTimestamps": ("-", "left", "right")}
_SUBQUERIES = ("ScalarSubquery", "Exists", "ListQuery", "LateralSubquery", "FunctionTableSubqueryArgumentExpression")
# For each operator, its members that are lists, and those that are one expression or an optional one.
_LISTS = {
    "Project": ["projectList"],
    "Aggregate": ["groupingExpressions", "aggregateExpressions"],
    "Window": ["windowExpressions"],
    "Deduplicate": ["keys"],
    "CTERelationRef": ["output"],
    "LocalRelation": ["output"],
}
_SINGLE = {"Filter": "condition", "GlobalLimit": "limitExpr", "Offset": "offsetExpr", "LateralJoin": "right"}


def read_objects(plan: Any) -> Operator:
    root = _operator(plan)
    waiting = [(root, plan)]
    while waiting:
        operator, node = waiting.pop()
        if operator.is_given:
            operator.children = [Operator("Project", expressions=[_list(node.output())])]
            continue
        for below, nodes in ((operator.children, node.children()), (operator.subqueries, node.subqueries())):
            for each in _items(nodes):
                below.append(_operator(each))
                waiting.append((below[-1], each))
    return root


def _operator(node: Any) -> Operator:
    name = str(node.nodeName()).removesuffix(" All")
    if name == "LogicalRDD":  # Rows from Python come so. If these are made of an input, reading them raises.
        node.rdd().count()
        name = "LocalRelation"
    expressions = [found for member in _LISTS.get(name, ()) if (found := _list(getattr(node, member)())).arguments]
    if name in _SINGLE:
        expressions = [_expression(getattr(node, _SINGLE[name])())]
    elif name == "Generate":
        expressions = [_expression(node.generator()), _list(node.generatorOutput())]
    elif name == "Expand":
        expressions = [Expression("#list", list(map(_list, _items(node.projections())))), _list(node.output())]
    if name in ("Join", "LateralJoin"):
        expressions += [_expression(node.condition().get())] if node.condition().isDefined() else []
    return Operator(name, _text(name, node), expressions)


def _text(name: str, node: Any) -> str:
    if name in ("Join", "LateralJoin"):
        return str(node.joinType().toString())
    if name in ("CTERelationDef", "CTERelationRef"):
        return str(node.id() if name == "CTERelationDef" else node.cteId())
    if name == "SubqueryAlias":
        return str(node.alias())
    return str(node.simpleString(1)) if name == "View" or node.children().isEmpty() else ""


def _expression(node: Any) -> Expression:
    kind = str(node.getClass().getSimpleName()).removesuffix("$")
    if kind == "AttributeReference":
        return Expression("#column", text=node.name(), id=node.exprId().id())
    if kind in ("Literal", "CurrentRow", "UnboundedPreceding", "UnboundedFollowing"):
        return Expression("#constant", text=node.toString().removesuffix("$()"))
    if kind == "OuterReference":
        return Expression("outer", [_expression(node.e())])
    if kind in _AS_WRITTEN:
        name, *members = _AS_WRITTEN[kind]
        return Expression(name, [_expression(getattr(node, member)()) for member in members])
    if kind == "WindowExpression":
        parts = [node.windowFunction(), *_items(node.windowSpec().children())]
        return Expression("#over", list(map(_expression, parts)))
    if kind == "AggregateExpression" and node.filter().isEmpty():
        return _expression(node.aggregateFunction())
    # The child of such a function is what Spark will run in its place.
    is_replaced = any(each.getSimpleName() == "InheritAnalysisRules" for each in _interfaces(node, kind))
    arguments = list(map(_expression, _items(node.parameters() if is_replaced else node.children())))
    if kind == "Alias":
        return Expression("#alias", arguments, node.name(), node.exprId().id())
    if kind == "Cast":
        return Expression("#cast", arguments, node.dataType().simpleString())
    if kind == "GetStructField":
        return Expression("#field", arguments, node.extractFieldName())
    if kind == "SortOrder":
        return Expression(f"#{node.direction().sql().lower()}", arguments[:1])
    if kind == "SpecifiedWindowFrame":
        type_ = Expression("#constant", text=node.frameType().toString())
        return Expression("specifiedwindowframe", [type_, *arguments])
    if kind == "TimestampAdd":
        return Expression("timestampadd", [Expression("#constant", text=node.unit()), *arguments])
    if kind in _SUBQUERIES:
        return Expression("#subquery", arguments)
    return Expression(_NAMES.get(kind) or node.prettyName().lower(), arguments)


def _interfaces(node: Any, kind: str) -> list[Any]:
    return [] if kind in ("Alias", "Cast", *_NAMES) else list(node.getClass().getInterfaces())


def _list(nodes: Any) -> Expression:
    return Expression("#list", list(map(_expression, _items(nodes))))


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(index) for index in range(sequence.size())]
