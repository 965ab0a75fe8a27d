import json
import random
from datetime import UTC, datetime

import pytest
from confluent_kafka import Message

from edgewake.schemas.errors import BadRecord, EdgewakeError, RegistryUnavailable
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.consume.decoders import MessageDecoder
from tests.support.registry import SCHEMA_GUID, Registry

TS = 1_704_164_645.0
SCHEMA = {
    "type": "record",
    "name": "Click",
    "fields": [
        {"name": "src", "type": "long"},
        {"name": "dst", "type": ["null", "string"]},
        {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "previous", "type": ["null", "Click"], "default": None},
    ],
}
CLICK = {"src": 2**63 - 1, "dst": "a9", "ts": datetime.fromtimestamp(TS, UTC)}
UNKNOWN_GUID = b"\x01" + bytes(16)
CHECK_ON_WRITE = {"name": "r", "kind": "CONDITION", "mode": "WRITE", "type": "CEL", "expr": "true"}
EVENT = EdgeEvent("9223372036854775807", "a9", TS)


@pytest.fixture
def registry():
    with Registry(SCHEMA) as started:
        yield started


def avro_settings(registry):
    return {"input_format": "avro", "registry_url": registry.url, "registry_auth": registry.auth}


def reader(registry, **given):
    decode = MessageDecoder(Settings(**avro_settings(registry) | given))
    return lambda value, headers=None: decode(
        Message(value=value, headers=headers, timestamp=(1, int(TS * 1000)))
    )


def test_the_schema_id_may_lead_the_value_or_be_in_a_header(registry):
    read = reader(registry)
    assert read(registry.encode(CLICK)) == read(registry.encode(CLICK)) == EVENT
    assert registry.requests == 1
    header = ("__value_schema_id", b"\x01" + SCHEMA_GUID.bytes)
    assert read(registry.encode(CLICK, schema_id=None), [header]) == EVENT
    assert read(None) is None


@pytest.mark.parametrize(
    "trouble",
    [(503, ""), (404, '{"error_code": 404, "message": "no"}'), (200, "<html>Sign in</html>")],
)
def test_an_outage_is_no_verdict_and_the_record_reads_afterwards(registry, trouble):
    read, registry.trouble = reader(registry), trouble
    with pytest.raises(RegistryUnavailable):
        read(registry.encode(CLICK))
    registry.trouble = None
    assert read(registry.encode(CLICK)) == EVENT


def test_a_stopped_registry_or_a_wrong_password_is_no_verdict_either():
    with Registry(SCHEMA) as registry, pytest.raises(RegistryUnavailable, match="401"):
        reader(registry, registry_auth="reader:wrong")(registry.encode(CLICK))
    with pytest.raises(RegistryUnavailable, match="refused"):
        reader(registry)(registry.encode(CLICK))


def test_the_404_of_a_wrong_url_is_no_verdict_on_an_id_or_a_guid(registry):
    read, body = reader(registry, registry_url=f"{registry.url}/api"), registry.encode(CLICK, None)
    for value in (registry.encode(CLICK), b"\x01" + SCHEMA_GUID.bytes + body):
        with pytest.raises(RegistryUnavailable, match="registry_url"):
            read(value)


@pytest.mark.parametrize("rules", [{}, {"ruleSet": {"domainRules": [CHECK_ON_WRITE]}}])
def test_a_schema_may_refer_to_another_and_have_rules_for_its_writers(rules):
    page = {"type": "record", "name": "Page", "fields": [{"name": "id", "type": "string"}]}
    fields = [{"name": "src", "type": "long"}, {"name": "page", "type": "Page"}]
    reference = {"name": "Page", "subject": "page", "version": 1}
    with Registry(SCHEMA | {"fields": fields}, references=[reference], **rules) as registry:
        entry = {"subject": "page", "version": 1, "id": 3, "schema": json.dumps(page)}
        registry.pages["/subjects/page/versions/1"] = entry
        value = b"\0\0\0\0\x07" + b"\x02" + b"\x04a9"
        assert reader(registry, dst_field="page.id")(value) == EdgeEvent("1", "a9", TS)


def test_an_encrypted_field_is_never_read_as_if_it_were_plain():
    rule = {"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}
    with (
        Registry(SCHEMA, ruleSet={"domainRules": [rule]}) as registry,
        pytest.raises(BadRecord, match="a rule for readers"),
    ):
        reader(registry)(registry.encode(CLICK))


def test_a_record_that_is_at_fault_is_bad(registry):
    read, good = reader(registry), registry.encode(CLICK)
    causes = {
        registry.encode(CLICK, schema_id=8): "no schema of this id",
        registry.encode(CLICK, schema_id=2**31): "no schema of this id",
        UNKNOWN_GUID + good[5:]: "no schema of this id",
        registry.encode(CLICK | {"dst": None}): "no dst id",
        b'{"src": 1, "dst": 2}': "not Avro",
        good[:-4]: "not Avro",
        good[:5] + b"\0\0\0\2" * 300 + b"\0\0\0\0": "nested",
        good[:5] + b"\0\0\0\2" * 120_000 + b"\0\0\0\0": "recursive",
    }
    for value, cause in causes.items():
        with pytest.raises(BadRecord, match=cause):
            read(value)


def test_a_long_value_of_an_ordinary_schema_reads():
    fields = [*SCHEMA["fields"][:3], {"name": "page", "type": "string"}]
    with Registry(SCHEMA | {"fields": fields}) as registry:
        assert reader(registry)(registry.encode(CLICK | {"page": "x" * 100_000})) == EVENT


def test_damaged_bytes_give_an_event_or_a_verdict(registry):
    read, rng, outcomes = reader(registry), random.Random(0), set()
    for _ in range(500):
        value = bytearray(registry.encode(CLICK))
        value[rng.randrange(5, len(value))] = rng.randrange(256)
        try:
            outcomes.add(type(read(bytes(value))))
        except BadRecord:
            outcomes.add(BadRecord)
    assert outcomes == {EdgeEvent, BadRecord}


def test_avro_needs_a_registry_whose_url_holds_no_password():
    with pytest.raises(EdgewakeError, match="registry_url"):
        MessageDecoder(Settings(input_format="avro"))
    with pytest.raises(ValueError, match="registry_auth") as caught:
        Settings(registry_url="http://reader:s3cret@127.0.0.1")
    assert "s3cret" not in str(caught.value)


def logical(kind, name, **others):
    return {"type": kind, "logicalType": name, **others}


@pytest.mark.parametrize("rules", [{}, {"ruleSet": {"domainRules": [CHECK_ON_WRITE]}}])
@pytest.mark.parametrize(
    ("field", "data"),
    [
        ({"type": "string", "default": None}, b"\0"),
        ({"type": ["null", "long"], "default": "null"}, b"\0"),
        ({"type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}}, b"\0"),
        ({"type": logical("long", "timestamp-millis")}, b"\xfe" + b"\xff" * 8 + b"\1"),
        ({"type": logical("int", "date")}, b"\xfe\xff\xff\xff\x0f"),
        ({"type": logical("int", "time-millis")}, b"\1"),
        ({"type": logical("string", "uuid")}, b"\0"),
        ({"type": logical("bytes", "decimal", precision=2, scale=5)}, b"\0"),
        ({"type": "string"}, b"\2\xff"),
    ],
)
def test_what_a_registry_accepts_in_an_unread_field_spoils_no_record(field, data, rules):
    fields = [{"name": "src", "type": "long"}, {"name": "x", **field}, SCHEMA["fields"][1]]
    with Registry(SCHEMA | {"fields": fields}, **rules) as registry:
        value = b"\0\0\0\0\x07" + b"\2" + data + b"\2\4a9"
        assert reader(registry)(value) == EdgeEvent("1", "a9", TS)


def test_a_schema_may_be_a_union_of_references():
    fields = [{"name": "src", "type": "long"}, {"name": "dst", "type": "string"}]
    references = [{"name": name, "subject": name, "version": 1} for name in ("a.View", "a.Buy")]
    with Registry(["a.View", "a.Buy"], references=references) as registry:
        for name in ("a.View", "a.Buy"):
            schema = json.dumps({"type": "record", "name": name, "fields": fields})
            entry = {"subject": name, "version": 1, "id": 3, "schema": schema}
            registry.pages[f"/subjects/{name}/versions/1"] = entry
        assert reader(registry)(b"\0\0\0\0\x07" + b"\2\2\4a9") == EdgeEvent("1", "a9", TS)
