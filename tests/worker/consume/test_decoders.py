"""Keys, headers, delimited text, and the formats that confluent-kafka's serialisers write."""

import base64
import json

import pytest
from confluent_kafka import Message
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.timestamp_pb2 import DESCRIPTOR as TIMESTAMP_FILE

from edgewake.schemas.errors import BadRecord, EdgewakeError, RegistryUnavailable
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.consume.decoders import MessageDecoder
from tests.support.registry import SCHEMA_GUID, SCHEMA_ID, Registry

NOW = 1_800_000_000
FRAME = b"\0" + SCHEMA_ID.to_bytes(4)
EVENT = EdgeEvent("u", "a", NOW)
ORDER_FILE = """
name: "order.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Item" field { name: "item_id" number: 1 type: TYPE_INT64 } }
message_type {
  name: "Order"
  field { name: "user_id" number: 1 type: TYPE_STRING }
  field { name: "items" number: 2 label: LABEL_REPEATED type_name: ".shop.Item" }
  field { name: "at" number: 3 type_name: ".google.protobuf.Timestamp" }
}
"""


def message(value, key=None, headers=None):
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    return Message(value=value, key=key, headers=headers, timestamp=(1, NOW * 1000))


def decoder(registry=None, **given):
    if registry:
        given |= {"registry_url": registry.url, "registry_auth": registry.auth}
    return MessageDecoder(Settings(**given))


def test_an_id_may_be_the_key_or_a_header():
    decode = decoder(src_field="user || key()", dst_field="header('page-id')")
    headers = [("page-id", b"old"), ("trace", b"\xff"), ("page-id", b"a")]
    assert decode(message({}, b"u", headers)) == EVENT
    assert decode(message({"user": "u"}, None, headers)) == EVENT
    assert decode(message(None, b"u", headers)) is None
    with pytest.raises(BadRecord, match="no dst id"):
        decode(message({}, b"u"))


@pytest.mark.parametrize("key", [(65).to_bytes(8), b"\xff\xfe"])
def test_a_binary_key_is_never_taken_for_text(key):
    with pytest.raises(BadRecord, match="the key is not text"):
        decoder(src_field="key()")(message({"dst": "a"}, key))


def test_a_key_may_be_in_the_format_of_the_values():
    decode = decoder(src_field="decoded_key().id")
    assert decode(message({"dst": "a"}, b'{"id": "u"}')) == EVENT
    with pytest.raises(BadRecord, match="the key is not json"):
        decode(message({"dst": "a"}, b"u"))

    fields = [{"name": "id", "type": "string"}]
    with Registry({"type": "record", "name": "Id", "fields": fields}) as registry:
        decode = decoder(
            registry, input_format="avro", src_field="decoded_key().id", dst_field="id"
        )
        assert decode(message(registry.encode({"id": "a"}), registry.encode({"id": "u"}))) == EVENT


@pytest.mark.parametrize(
    ("given", "value", "dst"),
    [
        ({"input_format": "csv"}, b'u,,"a, ""b"""\r\n', 'a, "b"'),
        ({"input_format": "csv", "delimiter": "|"}, b"u | x,y | 007", "007"),
        ({"input_format": "tsv"}, b'u\t"{\ta\t\t', "a"),
    ],
)
def test_delimited_cells_are_named_by_number(given, value, dst):
    assert decoder(src_field="1", dst_field="3", **given)(message(value)) == EdgeEvent(
        "u", dst, NOW
    )


@pytest.mark.parametrize("input_format", ["csv", "tsv"])
@pytest.mark.parametrize("value", [b"", b"u", b"\xff,a", b'u,"a', b"u,a\nv,b", b"u\ta\nv\tb"])
def test_a_value_that_is_not_one_whole_line_is_bad(input_format, value):
    with pytest.raises(BadRecord):
        decoder(input_format=input_format, src_field="1", dst_field="2")(message(value))


def test_delimited_values_refuse_names_and_typed_comparisons():
    with pytest.raises(EdgewakeError, match="the cell's number"):
        decoder(input_format="csv")
    with pytest.raises(EdgewakeError, match="to_number"):
        decoder(input_format="csv", src_field="1", dst_field="2", filter='"3" == `5`')


def test_json_behind_a_schema_id_keeps_the_limits_of_json():
    with Registry({"type": "object"}, schemaType="JSON") as registry:
        decode, body = decoder(registry, input_format="json-schema"), b'{"src": "u", "dst": "a"}'
        header = ("__value_schema_id", b"\x01" + SCHEMA_GUID.bytes)
        assert decode(message(FRAME + body)) == decode(message(body, None, [header])) == EVENT
        for value, cause in {body: "with a schema id", FRAME + b"[" * 100_000: "nested"}.items():
            with pytest.raises(BadRecord, match=cause):
                decode(message(value))
        with pytest.raises(BadRecord, match="schema is JSON, not Avro"):
            decoder(registry, input_format="avro")(message(FRAME + body))


def test_protobuf_is_read_by_the_registrys_schema_alone():
    file = text_format.Parse(ORDER_FILE, descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(TIMESTAMP_FILE.serialized_pb)
    pool.Add(file)
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))(
        user_id="u", items=[{"item_id": 0}, {"item_id": 2**63 - 1}], at={"seconds": NOW - 5}
    )
    second_type = b"\x02\x02"  # one index, 1, as zigzag numbers
    value = FRAME + second_type + order.SerializeToString()
    given = {"src_field": "user_id", "dst_field": "items.item_id", "ts_field": "at"}
    schema = base64.b64encode(file.SerializeToString()).decode()

    with Registry(schema, schemaType="PROTOBUF") as registry:
        decode = decoder(registry, input_format="protobuf", explode="items", **given)
        events = [EdgeEvent("u", dst, NOW - 5) for dst in ("0", str(2**63 - 1))]
        assert decode(message(value)).events == events
        for damaged in (value[:-1], FRAME + b"\x02\x08"):
            with pytest.raises(BadRecord, match="not Protobuf"):
                decode(message(damaged))
        assert registry.requests == 1


def test_a_registry_that_gives_protobuf_only_as_text_is_no_verdict():
    with (
        Registry('syntax = "proto3"; message A {}', schemaType="PROTOBUF") as registry,
        pytest.raises(RegistryUnavailable, match="only as text"),
    ):
        decoder(registry, input_format="protobuf")(message(FRAME + b"\0"))
