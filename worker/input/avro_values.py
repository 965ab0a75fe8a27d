"""Reads Avro whose schemas are in a Schema Registry."""

import io
import json
from typing import Any

from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from fastavro import schemaless_reader

from edgewake.schemas.decoding import check_depth
from edgewake.schemas.errors import BadRecord
from edgewake.worker.input.schema_registry import BY_TOPIC, Read, RegisteredParser

# fastavro recurses in C with no limit, so a long value of a recursive type could end the process.
MAX_RECURSIVE_BYTES = 4096


class AvroParser(RegisteredParser):
    name, schema_type = "Avro", "AVRO"

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        read = self._open_unguarded(schema)
        if not self._is_recursive(schema):
            return read

        def read_recursive(data: bytes, body: io.BytesIO, headers: Any) -> object:
            if len(data) > MAX_RECURSIVE_BYTES:
                reason = f"schema is recursive, and it is over {MAX_RECURSIVE_BYTES} bytes"
                raise BadRecord(f"the {self._part}'s {reason}", "topic")
            check_depth(record := read(data, body, headers))
            return record

        return read_recursive

    def _open_unguarded(self, schema: Any) -> Read:
        """confluent-kafka's deserialiser walks the schema anew for each record; rules need that."""
        deserializer = AvroDeserializer(self._registry, conf=BY_TOPIC)
        if schema.rule_set:
            return self._through(deserializer)
        parsed = deserializer._get_parsed_schema(schema)  # with its references resolved
        return lambda _data, body, _headers: schemaless_reader(body, parsed, None)

    def _is_recursive(self, schema: Any) -> bool:
        others = (
            self._registry.get_version(r.subject, r.version, True) for r in schema.references or ()
        )
        return _defines_recursion(schema.schema_str) or any(
            self._is_recursive(other.schema) for other in others
        )


def _defines_recursion(schema: str) -> bool:
    """Say whether a record's name, namespace aside, is used as a type within that record."""

    def search(kind: object, within: frozenset[str]) -> bool:
        if isinstance(kind, list):
            return any(search(branch, within) for branch in kind)
        if not isinstance(kind, dict):
            return str(kind).rpartition(".")[2] in within
        if "fields" in kind:
            within |= {kind["name"].rpartition(".")[2]}
        return search(
            [kind[key] for key in ("type", "fields", "items", "values") if key in kind], within
        )

    return search(json.loads(schema), frozenset())
