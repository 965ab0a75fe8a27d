"""One row of typed values in each format that has types, which expressions must see alike."""

import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Message
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)
from google.type import date_pb2

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import EdgeEvent, events_of
from edgewake.schemas.settings import Settings
from edgewake.worker.consume.decoders import MessageDecoder
from tests.support.event_files import read_events
from tests.support.registry import SCHEMA_ID, Registry

TS = 1_709_546_400
USER = UUID("12340000-0000-0000-f000-000000000001")
ROW = {
    "user": USER.bytes,
    "sku": "é1".encode(),
    "big": Decimal(f"{2**70}.00"),
    "stars": Decimal("4.50"),
    "whole": 101.0,
    "single": 4.1,
    "day": date(2024, 2, 1),
    "at": datetime.fromtimestamp(TS, UTC),
    "text": '{"page": {"id": 7}, "items": [{"id": "a"}, {"id": "b"}], "price": NaN}',
}
FRAME = b"\0" + SCHEMA_ID.to_bytes(4)
PROTO = """
name: "row.proto" syntax: "proto3"
dependency: ["confluent/type/decimal.proto", "google/type/date.proto"]
dependency: ["google/protobuf/timestamp.proto", "google/protobuf/any.proto"]
dependency: "google/protobuf/wrappers.proto"
message_type {
  name: "Row"
  field { name: "user" number: 1 type: TYPE_BYTES }
  field { name: "sku" number: 2 type_name: ".google.protobuf.BytesValue" }
  field { name: "big" number: 3 type_name: ".confluent.type.Decimal" }
  field { name: "stars" number: 4 type_name: ".confluent.type.Decimal" }
  field { name: "whole" number: 5 type: TYPE_DOUBLE }
  field { name: "single" number: 6 type: TYPE_FLOAT }
  field { name: "day" number: 7 type_name: ".google.type.Date" }
  field { name: "at" number: 8 type_name: ".google.protobuf.Timestamp" }
  field { name: "text" number: 9 type: TYPE_STRING }
  field { name: "extra" number: 10 label: LABEL_REPEATED type_name: ".google.protobuf.Any" }
  field { name: "never" number: 11 type_name: ".google.protobuf.Timestamp" }
  field { name: "counts" number: 12 label: LABEL_REPEATED type_name: ".Row.CountsEntry" }
  field { name: "kind" number: 13 type_name: ".Row.Kind" }
  nested_type {
    name: "CountsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_INT64 }
  }
  enum_type { name: "Kind" value { name: "VIEW" number: 0 } }
}
"""


def unscaled(name):
    return int(ROW[name] * 100).to_bytes(12, signed=True)


def from_topic(value, registry=None, **given):
    if registry:
        given |= {"registry_url": registry.url, "registry_auth": registry.auth}
    decoded = MessageDecoder(Settings(**given))(Message(value=value, timestamp=(1, TS * 1000)))
    return events_of(decoded) if decoded else []


def parquet(tmp_path, **given):
    table = pa.Table.from_pylist([ROW])
    table = table.set_column(5, "single", table["single"].cast(pa.float32()))
    pq.write_table(table, tmp_path / "a.parquet")
    return read_events(tmp_path / "a.parquet", Settings(**given))


def avro(_, **given):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}
    types = [{"type": "fixed", "name": "Id", "size": 16}, "bytes", decimal, decimal, "double"]
    types += ["float", {"type": "int", "logicalType": "date"}]
    types += [{"type": "long", "logicalType": "timestamp-micros"}, "string"]
    fields = [{"name": name, "type": ["null", kind]} for name, kind in zip(ROW, types, strict=True)]
    with Registry({"type": "record", "name": "Row", "fields": fields}) as registry:
        return from_topic(registry.encode(ROW), registry, input_format="avro", **given)


def protobuf(_, **given):
    file = text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.DescriptorPool()
    for module in (decimal_pb2, date_pb2, timestamp_pb2, any_pb2, wrappers_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))
    typed = {name: {"value": unscaled(name), "scale": 2} for name in ("big", "stars")}
    typed |= {"day": {"year": 2024, "month": 2, "day": 1}, "at": {"seconds": TS}}
    typed |= {"sku": {"value": ROW["sku"]}, "never": {"seconds": 2**63 - 1}, "counts": {"a": 5}}
    inner = kind(text="inside").SerializeToString()
    extra = [{"type_url": f"type.example/{name}", "value": inner} for name in ("Row", "Unknown")]
    value = FRAME + b"\0" + kind(**ROW | typed, extra=extra).SerializeToString()
    schema = base64.b64encode(file.SerializeToString()).decode()
    with Registry(schema, schemaType="PROTOBUF") as registry:
        return from_topic(value, registry, input_format="protobuf", **given)


def envelope():
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    types = [{"type": "bytes"}] * 2 + [{"type": "bytes", **decimal}]
    types += [{"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}]
    types += [{"type": "double"}, {"type": "float"}]
    types += [{"type": "int32", "name": "org.apache.kafka.connect.data.Date"}]
    types += [{"type": "int64", "name": "io.debezium.time.MicroTimestamp"}, {"type": "string"}]
    fields = [kind | {"field": name} for name, kind in zip(ROW, types, strict=True)]
    typed = {"big": unscaled("big"), "stars": {"scale": 2, "value": unscaled("stars")}}
    payload = ROW | typed | {"day": 19_754, "at": TS * 10**6}
    record = {"schema": {"type": "struct", "fields": fields}, "payload": payload}
    return json.dumps(record, default=lambda data: base64.b64encode(data).decode()).encode()


def in_payload(given):
    return {
        name: f"payload.{text}" if name == "explode" else f"payload | {text}"
        for name, text in given.items()
    }


def connect(_, **given):
    return from_topic(envelope(), **in_payload(given))


def connect_file(tmp_path, **given):
    (tmp_path / "a.jsonl").write_bytes(envelope())
    return read_events(tmp_path / "a.jsonl", Settings(**in_payload(given)))


@pytest.fixture(params=[parquet, avro, protobuf, connect, connect_file])
def read(request, tmp_path):
    return lambda **given: request.param(
        tmp_path, **{"src_field": "user", "ts_field": "at"} | given
    )


def test_typed_values_make_ids_times_and_weights(read):
    events = read(dst_field="[sku, big, whole, to_string(whole), day]", weight_field="stars")
    assert events == [EdgeEvent(str(USER), f"é1:{2**70}:101:101:2024-02-01", TS, 4.5)]


def test_a_filter_compares_typed_values(read):
    tests = ["to_number(stars) > `4`", "stars == `4.5`", "single == `4.1`", "sku == 'é1'"]
    tests += ["day >= '2024-01-01'", "day < '2024-02-02'", "at == '2024-03-04T10:00:00Z'"]
    assert read(dst_field="sku", filter=f"({' && '.join(tests)})")


def test_a_path_goes_into_json_that_is_held_as_text(read):
    events = read(explode="text.items", dst_field="[text.page.id, text.items.id]")
    assert [event.dst for event in events] == ["7:a", "7:b"]
    [event] = read(dst_field="[text.items[1].id, length(text), join('', text.items[*].id)]")
    assert event.dst == "b:3:ab"
    assert read(dst_field="text")[0].dst == ROW["text"]


def test_protobufs_any_is_read_if_its_type_is_known():
    [event] = protobuf(
        None, src_field="extra[0].text", dst_field='[extra[1]."@type", counts.a, kind]'
    )
    assert (event.src, event.dst) == ("inside", "type.example/Unknown:5:VIEW")


def test_a_cell_may_hold_a_list_as_json(tmp_path):
    (path := tmp_path / "a.csv").write_text('src,dst,labels\nu,"[1, 2]","[""x"", ""y""]"\n')
    events = read_events(path, Settings(explode="dst", tags_field="labels"))
    assert [(event.dst, event.tags) for event in events] == [("1", ("x", "y")), ("2", ("x", "y"))]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (pa.array([2.0**24], pa.float32()), "32-bit floats"),
        (pa.array([2.0**53]), "not a string or an integer"),
        (pa.array([Decimal("1.5")]), "not a string or an integer"),
    ],
)
def test_an_id_that_may_be_rounded_is_refused(tmp_path, ids, cause):
    pq.write_table(pa.table({"src": ids, "dst": ["a"]}), path := tmp_path / "a.parquet")
    with pytest.raises(EdgewakeError, match=cause):
        read_events(path, Settings())


def test_a_large_float_of_32_bits_is_a_number_but_no_id_wherever_it_lies(tmp_path):
    row = {"src": "u", "item": {"id": 2.0**24, "stars": 4.1}}
    item = pa.struct({"id": pa.float32(), "stars": pa.float32()})
    table = pa.Table.from_pylist([row], pa.schema({"src": pa.string(), "item": item}))
    pq.write_table(table, path := tmp_path / "a.parquet")
    fields = [{"name": name, "type": "float"} for name in row["item"]]
    item = {"name": "item", "type": {"type": "record", "name": "Item", "fields": fields}}
    fields = [{"name": "src", "type": "string"}, item]
    with Registry({"type": "record", "name": "Row", "fields": fields}) as registry:
        decode = partial(from_topic, registry.encode(row), registry, input_format="avro")
        for read in (decode, lambda **given: read_events(path, Settings(**given))):
            kept = "item.stars == `4.1` && abs(item.id) > `5`"
            [event] = read(dst_field="src", weight_field="item.id", filter=kept)
            assert event.weight == 2**24
            with pytest.raises((BadRecord, EdgewakeError), match="32-bit floats"):
                read(dst_field="item.id")


def test_an_odd_time_that_nobody_reads_spoils_no_row_of_parquet(tmp_path):
    item = pa.struct({"id": pa.string(), "until": pa.timestamp("us")})
    items = pa.array([[{"id": "a", "until": 2**63 - 1}]], pa.list_(item))
    pq.write_table(pa.table({"src": ["u"], "items": items}), path := tmp_path / "a.parquet")
    given = {"explode": "items", "dst_field": "items.id"}
    assert read_events(path, Settings(**given)) == [EdgeEvent("u", "a", 0)]
    with pytest.raises(EdgewakeError, match="row 1: the time"):
        read_events(path, Settings(**given, ts_field="items.until"))
