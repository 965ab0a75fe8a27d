"""Reads JSON whose schemas are in a Schema Registry."""

from typing import Any

from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.serde import SchemaId

from edgewake.schemas.decoding import make_parser
from edgewake.worker.input.schema_registry import BY_TOPIC, Read, RegisteredParser


class JsonSchemaParser(RegisteredParser):
    """It does not validate: that is the producer's job, and may fetch any URL in the schema."""

    name, schema_type = "JSON", "JSON"

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        return self._through(
            JSONDeserializer(
                None,
                schema_registry_client=self._registry,
                conf=BY_TOPIC | {"validate": False},
                json_decode=make_parser("json"),
            )
        )
