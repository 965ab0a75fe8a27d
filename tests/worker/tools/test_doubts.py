import json
import random
import re

import pytest
from confluent_kafka import Message
from structlog.testing import capture_logs

from edgewake.schemas.decoding import CODECS
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.tools.cli.check import check_files, check_messages
from tests.support.event_files import read_events

RECORDS = [
    {"src": "u1", "dst": "a", "act": "like", "on": {"type": "view"}, "n": "10", "bot": "false"},
    {"src": "u2", "dst": "b", "act": "unlike", "on": {"type": "buy"}, "n": "8", "m": "9"},
    {"src": "u3", "dst": "c", "act": "like", "on": {"type": "buy"}, "n": "0", "m": "10"},
]
OPS = {"like": "add", "unlike": "remove"}


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    return path


def warnings(path, **given):
    with capture_logs() as logs:
        read_events(path, Settings(**given))
    return [log["event"] for log in logs if log["log_level"] == "warning"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"op_field": "verb", "ops": OPS}, "'verb', which `op_field` names; they have 'act'"),
        ({"filter": 'on.type != "view"'}, "text takes single quotes, as in 'view'"),
        ({"filter": "n >= '7'"}, "'10' >= '7' is false; write to_number(n) >= `7`"),
        ({"filter": "m && m < '50'"}, "write to_number(m) < `50`"),
        ({"filter": "!bot"}, "the text 'false' counts as true"),
        ({"weight_field": "weight"}, "no record has a value in 'weight'"),
    ],
)
def test_a_setting_that_misreads_the_data_is_refused(file, given, message):
    with pytest.raises(EdgewakeError, match=re.escape(message)):
        read_events(file, Settings(**given))
    [doubt] = check_files([file], Settings(**given), None).doubts
    assert doubt.certain
    assert message in doubt.text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"weight_field": "on.type", "weights": {"buy": 2, "pay": 5}}, "no record has 'pay' in"),
        ({"weight_field": "on.type", "weights": {"buy": 2}}, "`weights` lacks 'view'"),
        ({"filter": "on.type != 'View'"}, "they have 'view', 'buy'"),
        ({"filter": "on.kind != 'view'"}, "a value in 'on.kind'"),
        ({"filter": "n != `10`"}, "no record has 10 in n"),
        ({"src_field": "user || src"}, "a value in 'user'"),
        ({"op_field": "verb"}, "a value in 'verb'"),
    ],
)
def test_a_setting_that_matches_nothing_gets_a_warning(file, given, message):
    [warning] = warnings(file, **given)
    assert message in warning


@pytest.mark.parametrize(
    "filter", ["to_number(n) >= `7`", "n >= '0'", "on.type == 'buy' && m", "keys(on)[?@ == 'type']"]
)
def test_settings_that_fit_the_data_get_none(file, filter):
    weights = {"weight_field": "on.type", "weights": {"buy": 2, "view": 1}}
    assert not warnings(file, filter=filter, op_field="act", ops=OPS, **weights)


def test_ids_that_mean_missing_are_named_with_the_filter_that_skips_them(tmp_path):
    (path := tmp_path / "a.csv").write_text("User ID,dst\nNA,a\nnan,b\nu1,(not set)\nNA,c\nu2,d\n")
    [warning] = warnings(path, src_field="User ID")
    assert "src 'NA' (2), src 'nan' (1), dst '(not set)' (1)" in warning
    settings = Settings(src_field="User ID", filter=warning.partition("`filter` to ")[2])
    assert [event.src for event in read_events(path, settings)] == ["u2"]


def test_a_nested_time_is_noticed_by_its_values_and_an_id_is_not(tmp_path):
    record = {"src": 1400000900, "dst": "a", "price": 25, "meta": {"wann": "2024-01-02T03:04Z"}}
    (path := tmp_path / "a.jsonl").write_text(json.dumps(record))
    with pytest.raises(EdgewakeError, match=r"but 'meta\.wann' looks like the time"):
        read_events(path, Settings())
    assert read_events(path, Settings(ts_field=""))[0].ts == 0


def on_a_topic(records, **given):
    encode = CODECS[given.get("input_format", "json")].encode
    messages = [Message(value=encode(one), timestamp=(1, 1_800_000_000_000)) for one in records]
    doubts = check_messages(messages, Settings(**given)).doubts
    assert not any(doubt.certain for doubt in doubts)
    return " ".join(doubt.text for doubt in doubts)


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({}, None),
        ({"filter": "contains(['view', 'buy'], event) && to_number(stars) > `0`"}, None),
        ({"src_field": "(payload || @).src"}, None),
        ({"op_field": "verb"}, "no record has a value in 'verb'"),
        ({"explode": "items"}, "no record has a value in 'items'"),
        ({"src_field": "key() || src"}, "no record has a value in 'key()'"),
        ({"filter": 'event != "view"'}, "single quotes"),
        ({"filter": "contains(['view', 'bye'], event)"}, "no record has 'bye'"),
        ({"filter": "stars >= '7'"}, "to_number(stars) >= `7`"),
        ({"filter": "length(event) > `9`"}, "keeps no record"),
        ({"weight_field": "event", "weights": {"purchase": 5}}, "they have 'view', 'buy'"),
    ],
)
def test_a_topics_sample_gives_warnings_and_refuses_nothing(given, warning):
    common = {"src": "u", "ts": 1}
    records = [
        {"dst": "a", "event": "view", "stars": "10"},
        {"dst": "b", "event": "buy", "stars": "8"},
    ]
    found = on_a_topic([common | one for one in records], **given)
    assert warning in found if warning else not found


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"filter": "x >= y || x == `1` || y.x", "weight_field": "x", "weights": {"a": 2}},
        {"explode": "x", "op_field": "y", "ops": {"a": "remove"}},
    ],
)
def test_no_record_makes_the_doubts_fail(given):
    rng, warned = random.Random(0), 0
    values = [None, True, -1, 2**64 - 1, 1e300, float("nan"), "", "NA", "1e999", "7", b"\xff"]
    values += ["0001-01-01T00:00+23:59", "31/02/2024", "\0", [], [{"x": 1}, 5], {1: 2}, {"x": []}]
    for _ in range(100):
        odd = (
            {name: rng.choice(values) for name in rng.sample(["src", "x", "y", 3], 3)}
            for _ in range(5)
        )
        records = [{"src": "u", "dst": "a"} | one for one in odd]
        warned += bool(on_a_topic(records, input_format="msgpack", **given))
    assert warned


@pytest.mark.parametrize("guest", [0, "guest", "walk-in's"])
def test_an_id_with_a_huge_share_is_named_with_the_settings_that_skip_or_replace_it(
    tmp_path, guest
):
    orders = [
        {"user": {"id": guest if n < 30 else n}, "mail": f"m{n}", "dst": f"a{n % 13}"}
        for n in range(50)
    ]
    (path := tmp_path / "a.json").write_text(json.dumps(orders))
    [warning] = warnings(path, src_field="user.id")
    assert f"src {str(guest)!r} (30), of 50 events" in warning
    assert warning in on_a_topic(orders, src_field="user.id")
    replace, skip = re.search("`src_field` to (.*); to skip .* `filter` to (.*)", warning).groups()
    customers = [str(n) for n in range(30, 50)]
    skipped = read_events(path, Settings(src_field="user.id", filter=skip))
    replaced = read_events(path, Settings(src_field=replace.replace("OTHER", "mail")))
    assert sorted(event.src for event in skipped) == customers
    assert {event.src for event in replaced} == {*customers, *(f"m{n}" for n in range(30))}


@pytest.mark.parametrize(("values", "warned"), [(6, False), (200, True)])
def test_a_lopsided_mode_is_doubted_unless_it_has_few_values(tmp_path, values, warned):
    rows = (f"{'pc' if n % 3 else n // 3 % values},a{n % 7},b{n % 11}\n" for n in range(900))
    (path := tmp_path / "a.csv").write_text("device,page,place\n" + "".join(rows))
    found = warnings(path, model="tensor", modes=["device", "page", "place"])
    assert any("device 'pc' (600)" in one for one in found) == warned


def test_a_best_seller_and_a_user_numbered_0_are_ids(tmp_path):
    rows = (f"{n % 50},{int(1000 ** random.Random(n).random())}\n" for n in range(2_000))
    (path := tmp_path / "a.csv").write_text("src,dst\n" + "".join(rows))
    assert not warnings(path)


@pytest.mark.parametrize(
    ("given", "warned"),
    [
        ({"filter": "status == 'paid'"}, True),
        ({"filter": "status != 'refunded'"}, True),
        ({"filter": "to_number(total) > `5`"}, True),
        ({"weight_field": "status", "weights": {"paid": 2, "refunded": 0}}, True),
        ({"filter": "status"}, False),
        ({"filter": "status != `null`"}, False),
        ({"filter": "dst == 'a' && status == 'paid'"}, False),
    ],
)
def test_a_column_that_only_an_orders_first_line_fills_gets_a_warning(tmp_path, given, warned):
    rows = "u,a,paid,9\nu,b,,\nu,c,,\nv,a,refunded,3\nv,b,,\n"
    (path := tmp_path / "a.csv").write_text("src,dst,status,total\n" + rows)
    found = ["mostly empty, in 3 of 5 records" in one for one in warnings(path, **given)]
    assert found == [True] * warned


@pytest.mark.parametrize(("apart", "warned"), [(0, True), (0.2, True), (30, False)])
def test_events_that_fire_twice_get_a_warning(tmp_path, apart, warned):
    rows = (f"u{n % 7},a{n},{60 * n + late}\n" for n in range(40) for late in (0, apart))
    (path := tmp_path / "a.csv").write_text("src,dst,ts\n" + "".join(rows))
    assert ["50% of the events repeat" in one for one in warnings(path)] == [True] * warned


@pytest.mark.parametrize("paid", ["31/12/2023", "2024-01-01T10:00Z", "2024-01-01 12:00+05:00"])
def test_dates_that_sort_otherwise_than_their_text_are_not_compared(tmp_path, paid):
    (path := tmp_path / "a.csv").write_text(f"src,dst,ts,paid\nu,a,1,{paid}\n")
    with pytest.raises(EdgewakeError, match="compares dates as text"):
        read_events(path, Settings(filter="paid >= '2024-01-01 11:00'"))


@pytest.mark.parametrize("first", ["A+k=", "AYag"])
def test_decimals_of_debezium_without_their_schema_are_noticed(first):
    records = [{"after": {"user": user, "item": 5}} for user in (first, "AQID")]
    found = on_a_topic(records, src_field="after.user", dst_field="after.item")
    assert f"src ids such as '{first}'" in found
    assert "`decimal.handling.mode`" in found
