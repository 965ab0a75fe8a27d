"""Where a value is in a record: the name of a field, or a JMESPath expression.

jmespath's interpreter takes about a microsecond for each node. Paths and comparisons become
closures here, which give the same results; every other node is left to the interpreter.

Unlike in JMESPath, a path or a function goes on into a text that holds JSON, as warehouses export
nested values.
"""

import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import Options, TreeInterpreter

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.plain import opened, plain

Node = dict[str, Any]
Find = Callable[[Any], Any]
Interpret = Callable[[Node], Find]

CHAINS = ("subexpression", "index_expression", "pipe")
ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
LOGIC = ("and_expression", "or_expression", "not_expression")
# Wider than JMESPath's own names, so that `User ID` and `user-id` need no quotes.
_NAME = re.compile(r"\w[\w -]*")
_PROJECTIONS = ("projection", "value_projection", "filter_projection")
_METADATA = {"key": "key()", "decoded_key": "decoded_key()", "header": "header('NAME')"}
_TAKE_CONTAINERS = ("contains", "length", "keys", "values", "sum", "avg", "min", "max", "join")


class _Functions(Functions):  # type: ignore[misc]
    def call_function(self, name: str, arguments: list[Any]) -> Any:
        if name in _TAKE_CONTAINERS:
            at = 1 if name == "join" else 0
            arguments[at] = opened(arguments[at])
        elif name == "to_string":
            arguments[0] = plain(arguments[0])
        return super().call_function(name, arguments)


class _Interpreter(TreeInterpreter):  # type: ignore[misc]
    def visit_field(self, node: Node, value: Any) -> Any:
        if type(value) is dict or isinstance(value := opened(value), dict):
            return value.get(node["value"])
        return None

    def _on_container(self, node: Node, value: Any) -> Any:
        if children := _children(node):
            value = self.visit(children[0], value)
            node = node | {"children": [{"type": "identity"}, *children[1:]]}
        return getattr(super(), f"visit_{node['type']}")(node, opened(value))

    visit_index = visit_slice = visit_flatten = _on_container
    visit_projection = visit_value_projection = visit_filter_projection = _on_container


_interpreter = _Interpreter(Options(custom_functions=_Functions()))


class FieldPath(tuple[str, ...]):
    """The names of a path such as `a.b`. As a string it is JMESPath."""

    @cached_property
    def find(self) -> Find:
        def through_text(value: Any) -> Any:
            for name in self:
                if not isinstance(value := opened(value), dict):
                    return None
                value = value.get(name)
            return value

        if len(self) == 1:
            [name] = self
            return lambda value: value.get(name) if isinstance(value, dict) else through_text(value)

        *outer, parent, name = self

        def find(value: Any) -> Any:
            try:
                if outer:
                    return reduce(operator.getitem, outer, value)[parent][name]
                return value[parent][name]
            except KeyError:
                return None
            except TypeError:
                return through_text(value)

        return find

    def changed(self, record: Any, change: Callable[[Any], Any]) -> Any:
        """Return a copy with `change` applied here, in each item of any list on the way."""
        if not self:
            return change(record)
        if isinstance(inner := opened(record), list):
            return [self.changed(item, change) for item in inner]
        if not isinstance(inner, dict):
            return record
        return inner | {self[0]: FieldPath(self[1:]).changed(inner.get(self[0]), change)}

    def __str__(self) -> str:
        bare = re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch
        return ".".join(one if bare(one) else json.dumps(one, ensure_ascii=False) for one in self)


class Comparison(NamedTuple):
    """`test` is a name in the module `operator`. Each side is a FieldPath or a literal value."""

    test: str
    sides: tuple[Any, ...]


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
            self.find = _compile_node(self.tree, lambda part: partial(self._interpret, part))
        except (JMESPathError, ValueError, RecursionError) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            raise EdgewakeError(f"setting `{setting}`: cannot use {text!r}: {cause}") from None
        self.name: str | None = self.tree["value"] if self.tree["type"] == "field" else None
        last = self.tree["children"][-1] if self.tree["type"] in CHAINS else self.tree
        self.composite: bool = last["type"] == "multi_select_list"

    def fields(self) -> list[str]:
        """Name the top-level fields that the expression reads."""
        roots = (node["value"] for node in _walk(self.tree, _rooted) if node["type"] == "field")
        return list(dict.fromkeys(roots))

    def fields_compared_with_non_text(self) -> Iterator[str]:
        """Name the fields that are compared directly with a number or a boolean."""
        for node in _walk(self.tree):
            sides = node["children"] if node["type"] == "comparator" else []
            if any(s["type"] == "literal" and isinstance(s["value"], int | float) for s in sides):
                yield from (side["value"] for side in sides if side["type"] == "field")

    def paths(self) -> list[FieldPath]:
        """List the plain paths that the expression reads."""
        return [path for node in _walk(self.tree, _on_record) if (path := path_of(node))]

    def comparisons(self) -> Iterator[Comparison]:
        """Under a `!`, a test of equality is given as its opposite."""
        nots = [node for node in _walk(self.tree, _on_record) if node["type"] == "not_expression"]
        negated = Counter(id(inner) for node in nots for inner in _walk(node, _on_record))
        for node in _walk(self.tree, _on_record):
            flip = {"eq": "ne", "ne": "eq"} if negated[id(node)] % 2 else {}
            sides = node["children"] if node["type"] == "comparator" else []
            if sides and all(path_of(side) or side["type"] == "literal" for side in sides):
                test = node["value"].replace("te", "e")  # JMESPath's lte is Python's le
                values = tuple(path_of(side) or side["value"] for side in sides)
                yield Comparison(flip.get(test, test), values)
            elif (choices := _choices_of(node)) and (path := path_of(node["children"][1])):
                yield from (Comparison(flip.get("eq", "eq"), (path, choice)) for choice in choices)

    def conditions(self) -> list[FieldPath]:
        """List the paths that are themselves taken as true or false."""
        nodes = [self.tree]
        for node in nodes:
            nodes += node["children"] if node["type"] in LOGIC else []
        return [path for node in nodes if (path := path_of(node))]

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
        below = [self._with_metadata(child) for child in _rooted(node)]
        return node | {"children": below + node["children"][len(below) :]}


def simplify(name: str) -> str:
    """Drop what does not tell columns apart, so that `User ID` is `user_id`."""
    return re.sub(r"[\s_\-'\"]", "", name.casefold())


def _parse(text: str) -> Node:
    if _NAME.fullmatch(text):
        return {"type": "field", "value": text, "children": []}
    tree: Node = jmespath.compile(text).parsed
    return tree


def _children(node: Node) -> list[Node]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _walk(node: Node, children: Callable[[Node], list[Node]] = _children) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from _walk(child, children)


def _rooted(node: Node) -> list[Node]:
    """The children that look at the same value as `node` does."""
    if node["type"] == "expref":
        return []
    return _children(node)[:1] if node["type"] in CHAINS + _PROJECTIONS else _children(node)


def _on_record(node: Node) -> list[Node]:
    """The children that are worked out on the record itself. In `a || @`, `a` may be absent."""
    optional = node["type"] == "or_expression" and node["children"][1]["type"] == "current"
    return [] if path_of(node) or optional else _rooted(node)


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


def is_true(value: object) -> bool:
    """As JMESPath has it, for which 0 is true."""
    return value is not False and value not in (None, "", [], {})


def path_of(node: Node) -> FieldPath:
    """Return the names of a plain path such as `a.b`, or an empty path for any other node."""
    if node["type"] == "field":
        return FieldPath([node["value"]])
    parts = list(map(path_of, node["children"])) if node["type"] == "subexpression" else []
    return FieldPath(chain(*parts) if all(parts) else ())


def _choices_of(node: Node) -> list[Any] | None:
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


def _compile_node(node: Node, interpret: Interpret) -> Find:
    """`interpret` makes the function of a node that has no closure here."""
    if path := path_of(node):
        return path.find
    parts = (_compile_node(child, interpret) for child in node["children"])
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
    if (choices := _choices_of(node)) is not None:
        find, rest = _compile_node(node["children"][1], interpret), interpret(node)
        return lambda value: rest(value) if value is None else find(value) in choices
    return interpret(node)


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
