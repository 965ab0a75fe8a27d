"""Workers on records whose ids, values and field names are all marked, and none may be logged."""

import json

from tests.support.registry import Registry

MARK = "private"
SETTINGS = {
    "src_field": "user || key()",
    "filter": "email != 'qa@shop.example' && stars >= '7' && active",
    "weight_field": "type",
    "weights": {"purchase": 5},
    "tags_field": "labels",
}
GOOD = {
    "user": f"{MARK}-user",
    "dst": f"{MARK}-page",
    "email": f"{MARK}@shop.example",
    "type": f"{MARK}-type",
    "stars": "8",
    "active": "false",
    "visits": {f"{MARK}-key": "2024-01-02T03:04Z"},
}
ODD = [GOOD | {"stars": "1234567"}, GOOD | {"dst": "(not set)"}]
BAD = [
    *(GOOD | {field: {MARK: MARK}} for field in ("user", "dst", "op", "ts", "labels")),
    GOOD | {"ts": MARK},
    GOOD | {"ts": -1234567},
    GOOD | {"op": "merge", "visitor": [MARK]},
    f"{MARK} is no JSON".encode(),
    json.dumps([MARK]).encode(),
]


def assert_nothing_quoted(deployment):
    for process in deployment.processes:
        untimed = [entry | {"timestamp": ""} for entry in process.logs()]
        for value in (MARK, "1234567", "(not set)"):
            assert value not in f"{untimed} {process.stdout} {process.last_line}"


def test_a_worker_logs_causes_and_places_but_nothing_that_a_record_holds(deploy):
    deployment = deploy(**SETTINGS)
    deployment.send([GOOD, *ODD])
    worker = deployment.start()
    deployment.wait_until_caught_up()
    worker.stop()

    worker = deployment.start()
    for count, record in enumerate(BAD, start=1):
        deployment.send([record], key=None)
        last = worker.wait_for_log("dead letters", count)
    worker.stop()
    assert (last["cause"], last["setting"]) == ("the value is not an object", "input_format")
    assert (last["partition"], last["offset"]) == (0, len(ODD) + len(BAD))
    letter = deployment.records(deployment.topics.dead_letters)[-1]
    assert MARK in dict(letter.headers())["edgewake.reason"].decode()

    deployment.send([GOOD | {"op": MARK}] * 1_000)
    replay = deployment.command("replay", code=1, name=f"{deployment.name}-replay")
    assert "records are bad (the op is not" in replay.last_line
    assert "of partition 0); check the setting `ops`" in replay.last_line
    assert_nothing_quoted(deployment)


def test_nor_what_a_registry_or_its_formats_parser_says_of_a_record(deploy):
    with Registry({"type": "enum", "name": "Kind", "symbols": [MARK]}) as registry:
        given = {"registry_url": registry.url, "registry_auth": registry.auth}
        deployment = deploy(input_format="avro", **given)
        registry.trouble = (502, f"No route to /schemas/guids/{MARK}")
        worker = deployment.start()
        deployment.send([registry.encode(MARK)])
        assert "502" in worker.wait_for_log("the schema registry does not answer")["cause"]
        registry.trouble = None
        worker.wait_for_log("dead letters")
        deployment.send([MARK.encode()])
        last = worker.wait_for_log("dead letters", 2)
    assert last["cause"] == "the value is not Avro with a schema id"
    assert_nothing_quoted(deployment)
