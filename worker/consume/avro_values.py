"""Reads Avro by its writer's schema, as plain values. It needs the extra `avro`."""

import io
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from edgewake.schemas.plain import TIME_TYPES, from_float32, plain, to_time

# Enough to read a writer's bytes. A registry accepts defaults and the like that fastavro refuses.
LAYOUT = ("type", "name", "namespace", "symbols", "size", "scale")
LOGICAL_BASES = ("int", "long", "bytes", "fixed", "string")
RAW_TYPES = ("bytes", "fixed", "float", "double")  # whose values fastavro does not give plain
NESTED = ("type", "fields", "items", "values")


def make_reader(schemas: Sequence[str]) -> Callable[[io.BytesIO], object]:
    """The last schema is the writer's, and those before it are the ones that it refers to."""
    named: dict[str, Any] = {}
    for schema in schemas:
        # As a record's one field, a union of references has the same bytes and is parsed once.
        field = {"name": "value", "type": _layout(json.loads(schema))}
        parsed = parse_schema({"type": "record", "name": "_", "fields": [field]}, named)
    has_raw = any(f'"{kind}"' in schema for kind in RAW_TYPES for schema in schemas)

    def read(body: io.BytesIO) -> object:
        record: Any = schemaless_reader(body, parsed, handle_unicode_errors="backslashreplace")
        return plain(record["value"]) if has_raw else record["value"]

    return read


def _layout(kind: Any) -> Any:
    if isinstance(kind, list):
        return [_layout(branch) for branch in kind]
    if not isinstance(kind, dict):
        return {"type": kind, "logicalType": "lenient"} if kind == "float" else kind
    kept = {key: kind[key] for key in LAYOUT if key in kind}
    kept |= {key: _layout(kind[key]) for key in ("items", "values") if key in kind}
    if "fields" in kind:
        fields = ({"name": one["name"], "type": _layout(one["type"])} for one in kind["fields"])
        return kept | {"fields": list(fields)}
    if kind["type"] in LOGICAL_BASES and (
        logical := kind.get("logicalType") or kind.get("connect.name")
    ):
        return kept | {"logicalType": "lenient", "meant": logical}
    return kept if kind["type"] in ("array", "map", "enum", "fixed") else _layout(kind["type"])


def _read_logical(data: Any, kind: Any, _reader_schema: object = None) -> object:
    """An odd value, such as the largest long as a time, stays raw: perhaps nobody reads it."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if kind["meant"] in TIME_TYPES:
            return to_time(data, kind["meant"])
        if kind["meant"] == "decimal":
            return {"scale": kind.get("scale", 0), "value": data}
        return plain(LOGICAL_READERS[f"{kind['type']}-{kind['meant']}"](data, kind, None))
    return data


LOGICAL_READERS.update({f"{base}-lenient": _read_logical for base in LOGICAL_BASES})
LOGICAL_READERS["float-lenient"] = lambda data, *_: from_float32(data)


def defines_recursion(schema: str) -> bool:
    """Say whether a record's name, namespace aside, is used as a type within that record."""

    def search(kind: object, within: frozenset[str]) -> bool:
        if isinstance(kind, list):
            return any(search(branch, within) for branch in kind)
        if not isinstance(kind, dict):
            return str(kind).rpartition(".")[2] in within
        if "fields" in kind:
            within |= {kind["name"].rpartition(".")[2]}
        return search([kind[key] for key in NESTED if key in kind], within)

    return search(json.loads(schema), frozenset())
