"""Turns a parsed JMESPath expression into a function of a record.

jmespath's interpreter takes about a microsecond for each node. Paths and comparisons become
closures here, which give the same results; every other node is left to the interpreter.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

Node = dict[str, Any]
Find = Callable[[Any], Any]
Interpret = Callable[[Node], Find]

CHAINS = ("subexpression", "index_expression", "pipe")
ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def is_true(value: object) -> bool:
    """As JMESPath has it, for which 0 is true."""
    return value is not False and value not in (None, "", [], {})


def path_of(node: Node) -> list[str] | None:
    """Return the names of a plain path such as `a.b`, or None for any other node."""
    if node["type"] == "field":
        return [node["value"]]
    if node["type"] != "subexpression":
        return None
    parts = [path_of(child) for child in node["children"]]
    return None if None in parts else [name for part in parts for name in part or ()]


def choices_of(node: Node) -> list[Any] | None:
    """Return the constants of `contains(['a', 'b'], x)`, or None for any other node."""
    if (node["type"], node.get("value")) != ("function_expression", "contains"):
        return None
    match node["children"][0]:
        case {"type": "literal", "value": list(choices)}:
            return choices
        case {"type": "multi_select_list", "children": listed}:
            if all(one["type"] == "literal" for one in listed):
                return [one["value"] for one in listed]
    return None


def compile_node(node: Node, interpret: Interpret) -> Find:
    """`interpret` makes the function of a node that has no closure here."""
    if path := path_of(node):
        return _follow(path)
    parts = (compile_node(child, interpret) for child in node["children"])
    match node:
        case {"type": "literal", "value": constant}:
            return lambda _: constant
        case {"type": "current" | "identity"}:
            return lambda value: value
        case {"type": kind, "children": [_, _]} if kind in CHAINS:
            first, then = parts
            return lambda value: then(first(value))
        case {"type": "or_expression"}:
            return _either(*parts)
        case {"type": "and_expression"}:
            return _both(*parts)
        case {"type": "not_expression"}:
            return _negate(*parts)
        case {"type": "multi_select_list"}:
            finds = list(parts)
            return lambda value: None if value is None else [find(value) for find in finds]
        case {"type": "comparator", "children": [_, {"type": "literal", "value": constant}]}:
            return _compare(node["value"], next(parts), constant, interpret(node))
    if (choices := choices_of(node)) is not None:
        find, rest = compile_node(node["children"][1], interpret), interpret(node)
        return lambda value: rest(value) if value is None else find(value) in choices
    return interpret(node)


def _follow(path: list[str]) -> Find:
    if len(path) == 1:
        [name] = path
        return lambda value: value.get(name) if isinstance(value, dict) else None

    *outer, parent, name = path

    def find(value: Any) -> Any:
        try:
            if outer:
                value = reduce(operator.getitem, outer, value)
            return value[parent][name]
        except (KeyError, TypeError):
            return None

    return find


def _either(left: Find, right: Find) -> Find:
    def find(value: Any) -> Any:
        found = left(value)
        return found if found or (found is not None and is_true(found)) else right(value)

    return find


def _both(left: Find, right: Find) -> Find:
    def find(value: Any) -> Any:
        found = left(value)
        return right(value) if found or (found is not False and is_true(found)) else found

    return find


def _negate(inner: Find) -> Find:
    def find(value: Any) -> bool:
        found = inner(value)
        return found is False or (not found and found != 0)

    return find


def _compare(how: str, left: Find, constant: Any, rest: Find) -> Find:
    """Python takes True for 1 and JMESPath does not, so only like types are compared here."""
    compare = {"eq": operator.eq, "ne": operator.ne, **ORDERINGS}[how]
    if how not in ORDERINGS and (constant is None or isinstance(constant, bool)):
        wanted = how == "eq"
        return lambda value: (left(value) is constant) is wanted
    if how not in ORDERINGS and isinstance(constant, str):
        if how == "eq":
            return lambda value: left(value) == constant
        return lambda value: left(value) != constant
    alike = {int: (int, float), float: (int, float), str: (str,)}.get(type(constant), ())

    def find(value: Any) -> Any:
        found = left(value)
        return compare(found, constant) if type(found) in alike else rest(value)

    return find
