"""Reads Protobuf whose schemas are in a Schema Registry, with no generated classes."""

import io
from typing import Any

from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from edgewake.worker.input.schema_registry import BY_TOPIC, Read, RegisteredParser


class ProtobufParser(RegisteredParser):
    """Gives a message in Protobuf's JSON form. Its library refuses nesting past 100 levels."""

    name, schema_type, schema_form = "Protobuf", "PROTOBUF", "serialized"

    def _open(self, schema: Any, schema_id: SchemaId) -> Read:
        # A deserialiser needs the message's class, and only a deserialiser can work that out.
        finder = ProtobufDeserializer(Empty, BY_TOPIC, self._registry)
        file, pool = finder._get_parsed_schema(schema)
        indexes = schema_id.message_indexes
        kind = GetMessageClass(
            finder._get_message_desc(pool, pool.FindFileByName(file.name), indexes)
        )
        read = self._through(ProtobufDeserializer(kind, BY_TOPIC, self._registry))

        def read_as_dict(data: bytes, body: io.BytesIO, headers: Any) -> object:
            return MessageToDict(
                read(data, body, headers),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
            )

        return read_as_dict
