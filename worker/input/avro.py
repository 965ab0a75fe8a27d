"""Reads Avro values whose schemas are in a Schema Registry."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, dual_schema_id_deserializer
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

from edgewake.schemas.decoding import check_depth, check_size
from edgewake.schemas.errors import BadRecord, EdgewakeError, RegistryUnavailable
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote

TIMEOUT = 3.0
SCHEMA_NOT_FOUND = 40403
# fastavro recurses in C with no limit, so a long value of a recursive type could end the process.
MAX_RECURSIVE_BYTES = 4096


class _Registry(SchemaRegistryClient):
    """Marks the registry's failures, so that none is taken for a fault of the record."""

    def get_schema(self, *arguments: Any, **options: Any) -> Any:
        with _asking():
            return super().get_schema(*arguments, **options)

    def get_schema_by_guid(self, *arguments: Any, **options: Any) -> Any:
        with _asking():
            return super().get_schema_by_guid(*arguments, **options)

    def get_version(self, *arguments: Any, **options: Any) -> Any:
        with _asking():
            return super().get_version(*arguments, **options)


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, SchemaRegistryError) and error.error_code == SCHEMA_NOT_FOUND:
            raise BadRecord("the registry has no schema of this id", "registry_url") from None
        raise RegistryUnavailable(
            f"the Schema Registry gave no schema: {str(error)[:200]!r}; "
            "check the settings `registry_url`, `registry_auth` and `registry_ca`"
        ) from None


class AvroParser:
    """Asks the registry once for each schema. Raises EdgewakeError for a wrong setting."""

    def __init__(self, settings: Settings) -> None:
        if not settings.registry_url:
            raise EdgewakeError("Avro input needs the setting `registry_url`")
        # The caller retries, so that the loop keeps turning during an outage.
        config: dict[str, Any] = {
            "url": settings.registry_url,
            "timeout": TIMEOUT,
            "max.retries": 0,
        }
        if settings.registry_auth:
            config["basic.auth.user.info"] = settings.registry_auth.get_secret_value()
        if settings.registry_ca:
            config["ssl.ca.location"] = settings.registry_ca
        try:
            self._registry = _Registry(config)
        except (ValueError, OSError) as error:
            raise EdgewakeError(
                f"settings `registry_url`, `registry_auth`, `registry_ca`: {error}"
            ) from None
        self._topic = settings.topic
        self._deserialize = AvroDeserializer(
            self._registry,
            conf={
                "subject.name.strategy.type": "TOPIC",
                "schema.id.deserializer": self._open_value,
            },
        )

    def parse(self, value: bytes, headers: Any) -> object:
        """Return the record. Raises BadRecord, or RegistryUnavailable after some seconds."""
        check_size(value)
        context = SerializationContext(self._topic, MessageField.VALUE, headers)
        try:
            record = self._deserialize(value, context)
        except (BadRecord, RegistryUnavailable):
            raise
        except Exception as error:  # damaged bytes surface as nearly any of Python's errors
            cause = quote(str(error) or type(error).__name__)
            raise BadRecord(
                f"the value is not Avro with a schema id: {cause}", "input_format"
            ) from None
        check_depth(record)
        return record

    def _open_value(self, value: bytes, context: SerializationContext, schema_id: Any) -> Any:
        payload = dual_schema_id_deserializer(value, context, schema_id)
        if len(value) > MAX_RECURSIVE_BYTES:
            if schema_id.id is None:
                schema = self._registry.get_schema_by_guid(str(schema_id.guid))
            else:
                schema = self._registry.get_schema(schema_id.id, f"{self._topic}-value")
            if self._is_recursive(schema):
                reason = (
                    f"the value's schema is recursive, and it is over {MAX_RECURSIVE_BYTES} bytes"
                )
                raise BadRecord(reason, "topic")
        return payload

    def _is_recursive(self, schema: Any) -> bool:
        others = (
            self._registry.get_version(r.subject, r.version, True) for r in schema.references or ()
        )
        return _defines_recursion(schema.schema_str) or any(
            self._is_recursive(other.schema) for other in others
        )


@cache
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
