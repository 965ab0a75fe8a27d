"""Reads keys and values whose schemas are in a Schema Registry: Avro, Protobuf and JSON.

Each format needs an extra of its own, so it imports its library when it meets a schema.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, dual_schema_id_deserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from edgewake.schemas.decoding import TOO_DEEP, check_depth, check_size, make_parser
from edgewake.schemas.errors import BadRecord, EdgewakeError, RegistryUnavailable
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote

TIMEOUT = 3.0
NOT_FOUND, SCHEMA_NOT_FOUND = 404, 40403
LAST_ID = 2**31 - 1  # an id is a signed int, and a registry takes a larger one for a wrong path
PREFIX = 5  # bytes: a zero, and the id
BUILT_IN = ("confluent/", "google/protobuf/", "google/type/")  # files that need no registry
# fastavro recurses in C with no limit, so a long value of a recursive type could end the process.
MAX_RECURSIVE_BYTES = 4096

Read = Callable[[io.BytesIO], object]  # takes what follows the schema's id


class Registry(SchemaRegistryClient):
    """Marks the registry's failures, so that none is taken for a fault of the record."""

    def get_schema(self, schema_id: int, *arguments: Any, **options: Any) -> Any:
        if schema_id > LAST_ID:
            raise _unknown_schema()
        with _asking():
            return super().get_schema(schema_id, *arguments, **options)

    def get_schema_by_guid(self, *arguments: Any, **options: Any) -> Any:
        """An unknown GUID gets a plain 404, as a wrong URL does, so see that a registry answers."""
        with _asking():
            try:
                return super().get_schema_by_guid(*arguments, **options)
            except SchemaRegistryError as error:
                if error.http_status_code != NOT_FOUND or "AVRO" not in self.get_schema_types():
                    raise
            # Again, as the first 404 may have been a proxy's, in an outage.
            with _asking(NOT_FOUND):
                return super().get_schema_by_guid(*arguments, **options)

    def get_version(self, *arguments: Any, **options: Any) -> Any:
        with _asking():
            return super().get_version(*arguments, **options)


@contextmanager
def _asking(unknown_status: int | None = None) -> Iterator[None]:
    try:
        yield
    except (BadRecord, RegistryUnavailable):
        raise
    except Exception as error:
        if isinstance(error, SchemaRegistryError) and (
            error.error_code == SCHEMA_NOT_FOUND or error.http_status_code == unknown_status
        ):
            raise _unknown_schema() from None
        cause = repr(str(error)[:200])
        if isinstance(error, SchemaRegistryError):  # its text may echo the id: bytes of the record
            cause = f"HTTP status {error.http_status_code}, error code {error.error_code}"
        raise RegistryUnavailable(
            f"the Schema Registry gave no schema: {cause}; "
            "check the settings `registry_url`, `registry_auth` and `registry_ca`"
        ) from None


def _unknown_schema() -> BadRecord:
    return BadRecord("the registry has no schema of this id", "registry_url")


def open_registry(settings: Settings) -> Registry:
    """Raises EdgewakeError for a wrong setting."""
    if not settings.registry_url:
        raise EdgewakeError(f"{settings.input_format} input needs the setting `registry_url`")
    # The caller retries, so that the loop keeps turning during an outage.
    config: dict[str, Any] = {"url": settings.registry_url, "timeout": TIMEOUT, "max.retries": 0}
    if settings.registry_auth:
        config["basic.auth.user.info"] = settings.registry_auth.get_secret_value()
    if settings.registry_ca:
        config["ssl.ca.location"] = settings.registry_ca
    try:
        return Registry(config)
    except (ValueError, OSError) as error:
        raise EdgewakeError(
            f"settings `registry_url`, `registry_auth`, `registry_ca`: {error}"
        ) from None


class RegisteredParser:
    """Parses a topic's keys or its values, as `part` says. It asks once for each schema.

    A subclass is one format, and makes the reader of each of its schemas.
    """

    name: str
    schema_type: str
    schema_form: str | None = None

    def __init__(self, settings: Settings, part: str) -> None:
        self._registry = open_registry(settings)
        self._topic, self._part = settings.topic, part
        self._readers: dict[object, Read] = {}
        self._by_prefix: dict[bytes, Read] = {}  # spares the usual record the work of its id
        self._field, self._header = MessageField(part), f"__{part}_schema_id"

    def parse(self, data: bytes, headers: Any) -> object:
        """Return the record. Raises BadRecord, or RegistryUnavailable after some seconds."""
        check_size(data)
        try:
            in_header = headers and self._header in dict(headers)
            if not in_header and (read := self._by_prefix.get(data[:PREFIX])):
                return read(io.BytesIO(data[PREFIX:]))
            schema_id = SchemaId(self.schema_type)
            context = SerializationContext(self._topic, self._field, headers)
            body = dual_schema_id_deserializer(data, context, schema_id)
            key = (schema_id.id, schema_id.guid, *(schema_id.message_indexes or ()))
            if key not in self._readers:
                self._readers[key] = self._open(self._schema(schema_id), schema_id)
            if body.tell() == PREFIX:
                self._by_prefix[data[:PREFIX]] = self._readers[key]
            return self._readers[key](body)
        except (BadRecord, RegistryUnavailable):
            raise
        except Exception as error:  # damaged bytes surface as nearly any of Python's errors
            cause = quote(str(error) or type(error).__name__)
            reason = f"the {self._part} is not {self.name} with a schema id: {cause}"
            raise BadRecord(reason, "input_format") from None

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        raise NotImplementedError

    def _referred(self, schema: Any, found: dict[str, str]) -> dict[str, str]:
        """Add the schemas that it refers to, by name, each after those that it needs."""
        for one in schema.references or ():
            if one.name not in found and not one.name.startswith(BUILT_IN):
                other = self._registry.get_version(one.subject, one.version, True, self.schema_form)
                self._referred(other.schema, found)[one.name] = other.schema.schema_str
        return found

    def _schema(self, schema_id: SchemaId) -> Any:
        if schema_id.id is None:
            schema = self._registry.get_schema_by_guid(str(schema_id.guid), self.schema_form)
        else:
            subject = f"{self._topic}-{self._part}"
            schema = self._registry.get_schema(schema_id.id, subject, self.schema_form)
        if (found := schema.schema_type or "AVRO") != self.schema_type:
            reason = f"the {self._part}'s schema is {found}, not {self.name}"
            raise BadRecord(reason, "input_format")
        rules = schema.rule_set
        for rule in (*(rules.domain_rules or ()), *(rules.encoding_rules or ())) if rules else ():
            if "READ" in str(rule.mode) and not rule.disabled:
                reason = f"the {self._part}'s schema has a rule for readers: {quote(rule.type)}"
                raise BadRecord(reason, "input_format")
        return schema


class AvroParser(RegisteredParser):
    name, schema_type = "Avro", "AVRO"

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        from edgewake.worker.consume.avro_values import defines_recursion, make_reader

        schemas = [*self._referred(schema, {}).values(), schema.schema_str]
        read = make_reader(schemas)

        def read_recursive(body: io.BytesIO) -> object:
            if len(body.getvalue()) - body.tell() > MAX_RECURSIVE_BYTES:
                reason = f"schema is recursive, and it is over {MAX_RECURSIVE_BYTES} bytes"
                raise BadRecord(f"the {self._part}'s {reason}", "topic")
            try:
                check_depth(record := read(body))
            except RecursionError:
                raise BadRecord(TOO_DEEP, "input_format") from None
            return record

        return read_recursive if any(map(defines_recursion, schemas)) else read


class ProtobufParser(RegisteredParser):
    name, schema_type, schema_form = "Protobuf", "PROTOBUF", "serialized"

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        from edgewake.worker.consume.protobuf_values import json_form, message_class

        files = self._referred(schema, {}) | {"default": schema.schema_str}
        kind = message_class(files, schema_id.message_indexes or [0])
        return lambda body: json_form(kind.FromString(body.read()))


class JsonSchemaParser(RegisteredParser):
    """It does not validate: that is the producer's job, and may fetch any URL in the schema."""

    name, schema_type = "JSON", "JSON"

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        parse = make_parser("json")
        return lambda body: parse(body.read())


PARSERS = {"avro": AvroParser, "json-schema": JsonSchemaParser, "protobuf": ProtobufParser}
