"""Where a value is in a record: the name of a field, or a JMESPath expression."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from edgewake.schemas.errors import BadRecord, EdgewakeError

Node = dict[str, Any]

# Wider than JMESPath's own names, so that `User ID` and `user-id` need no quotes.
_NAME = re.compile(r"\w[\w -]*")
_CHAINS = ("subexpression", "index_expression", "pipe")
_PROJECTIONS = ("projection", "value_projection", "filter_projection")

_interpreter = TreeInterpreter()


class Expression:
    """The compiled text of one setting. Raises EdgewakeError if no record could satisfy it."""

    def __init__(self, text: str, setting: str) -> None:
        self.text = text
        self.setting = setting
        try:
            self._tree = _parse(text.strip())
            for node in _walk(self._tree):
                _check_call(node)
                _check_comparison(node)
        except (JMESPathError, ValueError, RecursionError) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            raise EdgewakeError(f"setting `{setting}`: cannot use {text!r}: {cause}") from None
        self.name: str | None = self._tree["value"] if self._tree["type"] == "field" else None
        self.composite: bool = self._tree["type"] == "multi_select_list"

    def find(self, record: Mapping[str, Any]) -> Any:
        """Return the value in `record`, or None. Raises BadRecord if it cannot be worked out."""
        if self.name is not None:
            return record.get(self.name)
        try:
            return _interpreter.visit(self._tree, record)
        except Exception as error:  # jmespath lets Python's errors through, as for `'a' < 1`
            cause = getattr(error, "function_name", None)
            what = f"{cause}() was given the wrong type" if cause else "the types do not fit"
            raise BadRecord(f"cannot work out `{self.text}`: {what}", self.setting) from None

    def holds(self, record: Mapping[str, Any]) -> bool:
        """Say whether the value is true as JMESPath has it, for which 0 is true."""
        value = self.find(record)
        return value is not False and value not in (None, "", [], {})

    def fields(self) -> list[str]:
        """Name the top-level fields that the expression reads."""
        return list(dict.fromkeys(_roots(self._tree)))

    def fields_compared_with_non_text(self) -> Iterator[str]:
        """Name the fields that are compared directly with a number or a boolean."""
        for node in _walk(self._tree):
            sides = node["children"] if node["type"] == "comparator" else []
            if any(s["type"] == "literal" and isinstance(s["value"], int | float) for s in sides):
                yield from (side["value"] for side in sides if side["type"] == "field")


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


def _roots(node: Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] != "expref":
        below = _children(node)
        for child in below[:1] if node["type"] in _CHAINS + _PROJECTIONS else below:
            yield from _roots(child)


def _check_call(node: Node) -> None:
    """Find now what jmespath would report for each record."""
    if node["type"] != "function_expression":
        return
    name, given = node["value"], len(node["children"])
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
