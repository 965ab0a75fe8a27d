"""Reads Avro values whose schemas are in a Schema Registry."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

from edgewake.schemas.decoding import check_depth, check_size
from edgewake.schemas.errors import BadRecord, EdgewakeError, RegistryUnavailable
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote

TIMEOUT = 3.0
SCHEMA_NOT_FOUND = 40403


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
            registry = _Registry(config)
        except (ValueError, OSError) as error:
            raise EdgewakeError(
                f"settings `registry_url`, `registry_auth`, `registry_ca`: {error}"
            ) from None
        self._topic = settings.topic
        self._deserialize = AvroDeserializer(registry, conf={"subject.name.strategy.type": "TOPIC"})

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
