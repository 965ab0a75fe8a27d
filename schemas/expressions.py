"""Where a value is in a record: the name of a field, or a JMESPath expression."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.evaluating import CHAINS, Node, compile_node

# Wider than JMESPath's own names, so that `User ID` and `user-id` need no quotes.
_NAME = re.compile(r"\w[\w -]*")
_PROJECTIONS = ("projection", "value_projection", "filter_projection")
_METADATA = {"key": "key()", "decoded_key": "decoded_key()", "header": "header('NAME')"}

_interpreter = TreeInterpreter()


class Expression:
    """The compiled text of one setting. Raises EdgewakeError if no record could satisfy it.

    `find` returns the value in a record, or None, and raises BadRecord if it cannot be worked out.
    A call of `key()`, `decoded_key()` or `header()` is read as a field of that spelling.
    `metadata` gives the function and the argument for each, and the caller adds it to the record.
    """

    def __init__(self, text: str, setting: str) -> None:
        self.text = text
        self.setting = setting
        self.metadata: dict[str, tuple[str, str]] = {}
        try:
            self.tree = self._with_metadata(_parse(text.strip()))
            for node in _walk(self.tree):
                _check_call(node)
                _check_comparison(node)
            self.find = compile_node(self.tree, lambda part: partial(self._interpret, part))
        except (JMESPathError, ValueError, RecursionError) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            raise EdgewakeError(f"setting `{setting}`: cannot use {text!r}: {cause}") from None
        self.name: str | None = self.tree["value"] if self.tree["type"] == "field" else None
        self.composite: bool = self.tree["type"] == "multi_select_list"

    def fields(self) -> list[str]:
        """Name the top-level fields that the expression reads."""
        return list(dict.fromkeys(_roots(self.tree)))

    def fields_compared_with_non_text(self) -> Iterator[str]:
        """Name the fields that are compared directly with a number or a boolean."""
        for node in _walk(self.tree):
            sides = node["children"] if node["type"] == "comparator" else []
            if any(s["type"] == "literal" and isinstance(s["value"], int | float) for s in sides):
                yield from (side["value"] for side in sides if side["type"] == "field")

    def _interpret(self, node: Node, value: Any) -> Any:
        try:
            return _interpreter.visit(node, value)
        except Exception as error:  # jmespath lets Python's errors through, as for `'a' < 1`
            cause = getattr(error, "function_name", None)
            what = f"{cause}() was given the wrong type" if cause else "the types do not fit"
            raise BadRecord(f"cannot work out `{self.text}`: {what}", self.setting) from None

    def _with_metadata(self, node: Node) -> Node:
        """Return a copy, as jmespath caches its trees."""
        if node["type"] == "function_expression" and node["value"] in _METADATA:
            function = node["value"]
            given = [child["type"] == "literal" and child["value"] for child in node["children"]]
            if [type(one) for one in given] != ([str] if function == "header" else []):
                raise ValueError(f"write it as {_METADATA[function]}")
            name = f"{function}({', '.join(map(repr, given))})"
            self.metadata[name] = (function, "".join(given))
            return {"type": "field", "value": name, "children": []}
        below = [self._with_metadata(child) for child in rooted(node)]
        return node | {"children": below + node["children"][len(below) :]}


def _parse(text: str) -> Node:
    if _NAME.fullmatch(text):
        return {"type": "field", "value": text, "children": []}
    tree: Node = jmespath.compile(text).parsed
    return tree


def _children(node: Node) -> list[Node]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def rooted(node: Node) -> list[Node]:
    """The children that look at the same value as `node` does."""
    if node["type"] == "expref":
        return []
    return _children(node)[:1] if node["type"] in CHAINS + _PROJECTIONS else _children(node)


def _roots(node: Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    for child in rooted(node):
        yield from _roots(child)


def _check_call(node: Node) -> None:
    """Find now what jmespath would report for each record."""
    if node["type"] != "function_expression":
        return
    name, given = node["value"], len(node["children"])
    if name in _METADATA:
        raise ValueError(f"{name}() cannot follow a dot, a pipe or a projection")
    if name not in Functions.FUNCTION_TABLE:
        raise ValueError(f"JMESPath has no function {name}()")
    signature = Functions.FUNCTION_TABLE[name]["signature"]
    if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
        raise ValueError(f"{name}() takes {len(signature)} argument(s), not {given}")


def _check_comparison(node: Node) -> None:
    """Refuse `bot == false`, which is valid but compares with a field named false."""
    for side in node["children"] if node["type"] == "comparator" else []:
        if side["type"] == "field" and side["value"] in ("true", "false"):
            raise ValueError(f"put {side['value']} in backticks, or JMESPath takes it for a field")
