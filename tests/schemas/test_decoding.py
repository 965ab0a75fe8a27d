import json
import random

import msgpack
import pytest

from edgewake.schemas.decoding import MAX_DEPTH, MAX_RECORD_BYTES, make_decoder, make_parser
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import EdgeEvent, Exploded, TextEvent, TupleEvent
from edgewake.schemas.mapping import MAX_EVENTS, Mapper
from edgewake.schemas.settings import Settings

NOW = 1_800_000_000.0
EDGE = {"src": "u", "dst": "a"}
ENCODERS = {"json": lambda record: json.dumps(record).encode(), "msgpack": msgpack.packb}


def decode(record, stamp=NOW, **given):
    settings = Settings(**given)
    value = record if isinstance(record, bytes) else ENCODERS[settings.input_format](record)
    return make_decoder(settings)(value, stamp)


def verdict(record, **given):
    with pytest.raises(BadRecord) as caught:
        decode(record, **given)
    return caught.value


@pytest.mark.parametrize("input_format", ENCODERS)
@pytest.mark.parametrize(
    ("record", "event"),
    [
        (EDGE, EdgeEvent("u", "a", NOW)),
        ({"src": 42, "dst": 2**64 - 1, "ts": 0}, EdgeEvent("42", "18446744073709551615", 0)),
        (EDGE | {"ts": NOW + 86_400, "weight": 2}, EdgeEvent("u", "a", NOW + 86_400, 2)),
        (EDGE | {"ts": None, "weight": None, "op": None}, EdgeEvent("u", "a", NOW)),
        (EDGE | {"ts": "1970-01-02T01:00:00.5+01:00"}, EdgeEvent("u", "a", 86_400.5)),
        (EDGE | {"ts": "1970-01-02 00:00"}, EdgeEvent("u", "a", 86_400)),
        ({"src": 42.0, "dst": "NaN", "x": float("nan")}, EdgeEvent("42", "NaN", NOW)),
        (EDGE | {"weight": float("nan"), "x": -float("inf")}, EdgeEvent("u", "a", NOW)),
        (EDGE | {"weight": "n/a"}, EdgeEvent("u", "a", NOW)),
        (EDGE | {"op": "remove"}, EdgeEvent("u", "a", NOW, 1, "remove")),
        ({"dst": 0, "op": "erase"}, EdgeEvent("", "0", NOW, 1, "erase")),
        ({"src": "é" * 256, "dst": "a"}, EdgeEvent("é" * 256, "a", NOW)),
    ],
)
def test_a_flat_record_gives_its_event(record, event, input_format):
    assert decode(record, input_format=input_format) == event


@pytest.mark.parametrize(
    ("record", "setting", "cause"),
    [
        (b"", "input_format", "not json"),
        (b'{"src": "\\ud800", "dst": "a"}', "input_format", "not json"),
        (b'{"src": "\xff", "dst": "a"}', "input_format", "not json"),
        (b'{"src": "u", "dst": "a", "weight": 1e999}', "input_format", "out of range"),
        ([EDGE], "input_format", "not an object"),
        ({"dst": "a"}, "src_field", "no src id"),
        (EDGE | {"dst": ""}, "dst_field", "empty"),
        (EDGE | {"src": True}, "src_field", "not a string or an integer"),
        (EDGE | {"src": 1.5}, "src_field", "not a string or an integer"),
        (EDGE | {"src": 2.0**53}, "src_field", "not a string or an integer"),
        (EDGE | {"weight": float("inf")}, "weight_field", "not a number"),
        (EDGE | {"src": ["a", "b"]}, "src_field", "not a string or an integer"),
        (EDGE | {"src": "é" * 257}, "src_field", "over 512 bytes"),
        (EDGE | {"src": 10**600}, "src_field", "over 512 bytes"),
        (EDGE | {"weight": 0}, "weight_field", "above 0"),
        (EDGE | {"weight": 10**400}, "weight_field", "above 0"),
        (EDGE | {"weight": True}, "weight_field", "not a number"),
        (EDGE | {"ts": -1}, "ts_field", "before 1970"),
        (EDGE | {"ts": NOW + 86_401}, "ts_field", "future"),
        (EDGE | {"ts": NOW * 1000}, "ts_unit", "looks like ms"),
        (EDGE | {"ts": "01/02/2024"}, "ts_field", "ISO 8601"),
        (EDGE | {"op": "delete"}, "ops", "'delete'"),
        (EDGE | {"op": "erase"}, "op_field", "not both"),
        ({"op": "erase"}, "op_field", "needs a src or a dst"),
    ],
)
def test_a_bad_record_gets_its_cause_and_the_setting_to_look_at(record, setting, cause):
    bad = verdict(record)
    assert bad.setting == setting
    assert cause in bad.reason


@pytest.mark.parametrize(("field", "number"), [("ts", "nan"), ("ts", "inf"), ("weight", "inf")])
def test_msgpack_cannot_bring_in_a_non_finite_number(field, number):
    bad = verdict(EDGE | {field: float(number)}, input_format="msgpack")
    assert bad.setting == f"{field}_field"


@pytest.mark.parametrize("input_format", ENCODERS)
def test_size_and_nesting_have_exact_limits(input_format):
    def nested(depth):
        return EDGE | {"x": json.loads("[" * (depth - 1) + "]" * (depth - 1))}

    assert decode(nested(MAX_DEPTH), input_format=input_format) == EdgeEvent("u", "a", NOW)
    abyss = b"[" * 200_000 if input_format == "json" else b"\x91" * 200_000
    for record in (nested(MAX_DEPTH + 1), abyss):
        assert "nested" in verdict(record, input_format=input_format).reason
    assert "KiB" in verdict(EDGE | {"x": "x" * MAX_RECORD_BYTES}, input_format=input_format).reason


def test_a_null_value_is_skipped():
    assert make_decoder(Settings())(None, NOW) is None


def test_a_time_in_too_coarse_a_unit_is_reported():
    assert decode(EDGE | {"ts": NOW * 1e3}, ts_unit="ms").ts == NOW
    assert "looks like s" in verdict(EDGE | {"ts": NOW}, ts_unit="ms").reason
    assert "looks like ms" in verdict(EDGE | {"ts": NOW * 1e3}, ts_unit="ns").reason


def test_a_record_without_a_timestamp_needs_a_time_of_its_own():
    assert decode(EDGE | {"ts": NOW}, stamp=-0.001).ts == NOW
    assert verdict(EDGE, stamp=-0.001).reason == "no time"


def test_a_mistyped_time_field_does_not_fall_back_to_the_timestamp():
    assert verdict(EDGE | {"time": 5}, ts_field="tiem").reason == "no time"


def test_a_field_can_be_turned_off():
    record = EDGE | {"ts": "x", "weight": "5 kg", "op": "c"}
    assert decode(record, ts_field="", weight_field="", op_field="") == EdgeEvent("u", "a", NOW)


def test_a_composite_id_needs_every_part():
    assert decode({"src": "u", "a": "x", "b": 7}, dst_field="[a, b]").dst == "x:7"
    assert verdict({"src": "u", "a": "x"}, dst_field="[a, b]").reason == "no dst id"


def test_an_expression_that_fails_on_a_record_condemns_only_that_record():
    assert verdict(EDGE | {"n": "x"}, filter="n > `1`").setting == "filter"
    assert verdict(EDGE | {"n": 1}, src_field="join('', n)").setting == "src_field"


def test_each_item_of_a_list_is_an_event_with_fields_from_both_levels():
    items = [{"sku": "a", "t": 9, "n": 2}, {"sku": "gift", "t": 1}, {"sku": "b", "t": 5}]
    given = {"explode": "order.items", "src_field": "order.user", "dst_field": "order.items.sku"}
    given |= {"ts_field": "order.items.t", "weight_field": "order.items.n"}
    given |= {"filter": "order.items.sku != 'gift'"}
    events = [EdgeEvent("u", "a", 9, 2), EdgeEvent("u", "b", 5)]
    assert decode({"order": {"user": "u", "items": items}}, **given) == Exploded(events, 5)
    assert decode({"src": "u", "dst": [7]}, explode="dst").events == [EdgeEvent("u", "7", NOW)]
    assert decode([EDGE, EDGE], explode="@").events == [EdgeEvent("u", "a", NOW)] * 2


@pytest.mark.parametrize("record", [{"src": "u"}, {"src": "u", "dst": []}])
def test_a_record_with_no_items_is_skipped(record):
    assert decode(record, explode="dst") is None


def test_one_bad_item_or_one_too_many_condemns_the_whole_record():
    def reason(items):
        return verdict({"src": "u", "dst": items}, explode="dst").reason

    assert reason(["a", None]) == "no dst id: in item 2"
    assert "not a list" in reason("a")
    assert "over 10,000" in reason(["a"] * (MAX_EVENTS + 1))
    assert len(decode({"src": "u", "dst": ["a"] * MAX_EVENTS}, explode="dst").events) == MAX_EVENTS


def test_tensors_take_tuples_or_text():
    tuples = {"model": "tensor", "modes": ["a", "b", "c-1"], "mode_fields": {"b": "x.y"}}
    record = {"a": 1, "x": {"y": "k"}, "c-1": "z", "weight": 2}
    assert decode(record, **tuples) == TupleEvent(("1", "k", "z"), NOW, 2)
    assert verdict({"x": {"y": "k"}}, **tuples).reason == "no a id"
    assert verdict(record | {"op": "remove"}, **tuples).setting == "op_field"
    assert decode({"r": {"t": "so good"}}, model="tensor", text="r.t") == TextEvent("so good", NOW)


def test_a_tensor_erases_in_the_one_mode_that_is_named_whatever_the_filter():
    tuples = {"model": "tensor", "modes": ["a", "b", "hour"], "mode_fields": {"b": "x.y"}}
    tuples["filter"] = "keep"
    for record in ({"op": "erase", "b": 7}, {"op": "erase", "x": {"y": 7}}):
        assert decode(record, **tuples) == TupleEvent(("", "7", ""), NOW, erases="b")
    assert "one mode only" in verdict({"op": "erase", "a": 1, "hour": 7}, **tuples).reason
    assert "only add" in verdict({"op": "erase", "t": "a"}, model="tensor", text="t").reason


def test_the_hour_and_the_weekday_come_from_the_time_unless_the_record_has_them():
    tuples = {"model": "tensor", "modes": ["a", "hour", "weekday"]}
    record = {"a": 1, "ts": "2017-10-01T23:30:00-03:00"}
    assert decode(record, **tuples).ids == ("1", "2", "Mon")
    assert decode(record | {"hour": 23}, **tuples).ids == ("1", "23", "Mon")
    assert verdict(record, **tuples, mode_fields={"hour": "h"}).reason == "no hour id"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"src_field": "a.."}, "src_field"),
        ({"filter": "lower(a)"}, "no function lower"),
        ({"filter": "contains(a)"}, "takes 2"),
        ({"filter": "bot == false"}, "backticks"),
        ({"weights": {"buy": 2}}, "needs `weight_field`"),
        ({"explode": "items[0]"}, "give a field"),
        ({"src_field": "header(name)"}, "write it as"),
        ({"src_field": "a.key()"}, "cannot follow"),
        ({"text": "review"}, "model = tensor"),
        ({"model": "tensor"}, "either"),
        ({"stop_words": ["the"]}, "needs the setting `text`"),
        ({"model": "tensor", "modes": ["a", "a", "b"]}, "all different"),
        ({"model": "tensor", "modes": ["a:b", "c", "d"]}, "cannot name a mode"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_record(given, cause):
    with pytest.raises(EdgewakeError, match=cause):
        make_decoder(Settings(**given))


@pytest.mark.parametrize("input_format", ENCODERS)
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"ts_unit": "ms", "weight_field": ""},
        {"ts_field": "x"},
        {"filter": "x || !ts", "ts_field": "", "op_field": "op || `null`"},
        {"ts_unit": "ms", "src_field": "src || x", "weight_field": "@.weight"},
    ],
)
def test_any_bytes_get_the_same_verdict_with_and_without_the_shortcut(input_format, given):
    settings, rng = Settings(input_format=input_format, **given), random.Random(0)
    mapper, parse, fast = Mapper(settings), make_parser(input_format), make_decoder(settings)
    values = ["u", "", 7, -1, 0.5, NOW, NOW * 1e3, 1e300, None, True, [], {}, "remove", "erase"]

    def outcome(function, value):
        try:
            return function(value, NOW)
        except BadRecord as bad:
            return bad.setting

    good = 0
    for _ in range(4000):
        odd = {key: rng.choice(values) for key in rng.sample([*EDGE, "ts", "weight", "op", "x"], 2)}
        value = bytearray(ENCODERS[input_format](EDGE | odd))
        if rng.random() < 0.3:
            value[rng.randrange(len(value))] = rng.randrange(256)
        found = outcome(fast, bytes(value))
        expected = outcome(lambda v, stamp: mapper.to_event(parse(v), stamp), bytes(value))
        # The shortcut does not look inside the fields that it ignores.
        assert found == expected or expected == "input_format"
        good += isinstance(found, EdgeEvent)
    assert 50 < good < 3000


@pytest.mark.parametrize("model", [{}, {"model": "tensor", "modes": ["src", "dst", "type"]}])
def test_a_type_of_weight_0_is_skipped(model):
    given = model | {"weight_field": "type", "weights": {"shown": 0}}
    assert decode(EDGE | {"type": "shown"}, **given) is None
    assert decode({"type": "shown"}, **given) is None
    assert decode(EDGE | {"type": "view"}, **given).weight == 1


@pytest.mark.parametrize("record", [EDGE | {"op": "remove"}, {"src": "u", "op": "erase"}])
def test_a_weight_of_0_holds_back_no_removal_or_erasure(record):
    event = decode(record | {"type": "shown"}, weight_field="type", weights={"shown": 0})
    assert event.op == record["op"]
