"""Dislikes, tags, merges and the lists of seen dst, through real workers."""

import json
from itertools import islice

import pytest

from edgewake.worker.client import Recommender
from tests.support.click_stream import FIRST_TIME, clicks, login_and_erasure, with_signals
from tests.support.promises import check_promises, published_records, published_seen
from tests.support.waiting import eventually


def test_signals_are_applied_once_through_a_crash_a_new_worker_and_a_kill_in_a_commit(deploy):
    deployment = deploy(partitions=3, publish_seen=5)
    with deployment.under_load(with_signals(clicks(removals=0.1))):
        [a] = deployment.start_group("a")
        deployment.wait_for_progress()
        a.kill()
        _, b = deployment.start_group("ab")
        deployment.wait_for_progress()
        deployment.hold_in_commit("b", "offsets-sent")
        b.kill()
        deployment.start("b")
        deployment.wait_for_progress()

    check_promises(deployment)


def test_a_group_serves_a_dislike_a_new_product_and_a_login(deploy):
    deployment = deploy(partitions=2, tags_field="category")
    events = [one | {"category": one["dst"][-1]} for one in islice(clicks(), 2_000)]
    ts = events[-1]["ts"]
    deployment.start_group("ab")
    deployment.send([*events, {"src": "guest", "dst": "a7", "ts": ts}])
    deployment.wait_until_caught_up()
    with Recommender(deployment.settings) as client:
        client.wait_until_caught_up()
        [(best, _)] = client.recommend("u1", 1)
        deployment.send(
            [
                {"op": "dislike", "src": "u1", "dst": best, "ts": ts},
                *({"op": "tag", "dst": new, "category": "toys", "ts": ts} for new in "xy"),
                {"op": "merge", "src": "ann", "visitor": "guest", "ts": ts},
            ]
        )
        check_promises(deployment)
        client.wait_until_caught_up()
        assert best not in dict(client.recommend("u1"))
        assert client.similar("x", 1)[0][0] == "y"
        assert (client.has("src", "ann"), client.has("src", "guest")) == (True, False)


def test_in_a_group_an_erasure_right_after_a_merge_takes_the_visitors_history_too(deploy):
    deployment = deploy(partitions=2)
    deployment.start_group("ab")
    logins = [login_and_erasure(number, FIRST_TIME) for number in range(60)]
    deployment.send(event for events in logins[:40] for event in events)
    deployment.send(event for add, merge, erase in logins[40:] for event in (add, erase, merge))

    model = check_promises(deployment).model
    assert set(model.ids("src")) == {f"leaver{number}" for number in range(40, 60)}


def test_seen_lists_follow_the_setting_and_an_erasure_and_recommend_leaves_them_out(deploy):
    deployment = deploy(partitions=2)
    deployment.send(islice(clicks(users=20), 500))

    def run_until(check, **settings):
        worker = deployment.start(**settings)
        deployment.wait_until_caught_up()
        eventually(check)
        return worker

    def has_lists(wanted):
        assert {bool(seen) for seen in published_seen(deployment).values()} == {wanted}

    run_until(lambda: has_lists(False)).stop()
    worker = run_until(lambda: has_lists(True), publish_seen=300)
    seen = {event["dst"] for event in deployment.sent if event["src"] == "u1"}
    assert set(published_seen(deployment)["u1"]) == seen
    shown = deployment.command("recommend", "u1", "--json", "--top", 60).stdout
    offered = {one["id"] for one in json.loads(shown)}
    assert offered
    assert offered.isdisjoint(seen)

    deployment.command("erase", "dst", "a0")
    deployment.wait_until(
        lambda: not any("a0" in one for one in published_seen(deployment).values()), "the lists"
    )
    worker.kill()
    run_until(lambda: has_lists(False))


@pytest.mark.parametrize(("output_format", "at_first"), [("msgpack", True), ("connect", False)])
def test_a_change_of_publish_lists_reaches_every_record_and_lasts(deploy, output_format, at_first):
    deployment, events = deploy(partitions=2, output_format=output_format), clicks(users=20)
    deployment.send(islice(events, 300))

    def has_lists():
        return {one.weights is not None for one in published_records(deployment).values()}

    for given, wanted in ((None, at_first), (not at_first, not at_first), (None, not at_first)):
        worker = deployment.start(publish_lists=given)
        deployment.send(islice(events, 5))
        deployment.wait_until_caught_up()
        deployment.wait_until(lambda wanted=wanted: has_lists() == {wanted}, "every record")
        check_promises(deployment)
        worker.kill()
    [record, *_] = deployment.records(*deployment.topics.outputs)
    assert record.headers() == [("layout", b"embedding=32,signs=86,trends=9,offset=1")]


def test_in_a_group_an_erased_dst_leaves_every_list_and_a_click_does_not_offer_it_again(deploy):
    deployment, events = deploy(partitions=2), clicks()
    deployment.send([{"op": "tag", "dst": "a0", "title": "A secret"}, *islice(events, 2000)])
    for name in "ab":
        deployment.start(name)
    deployment.wait_until_caught_up()
    assert published_records(deployment)["dst", "a0"].title == "A secret"

    deployment.command("erase", "dst", "a0")
    deployment.wait_until(lambda: "'a0'" not in repr(published_records(deployment)), "the lists")
    deployment.send([{"src": "u1", "dst": "a0"}])
    record = deployment.wait_until(lambda: published_records(deployment).get(("dst", "a0")), "a0")
    assert (record.title, record.available) == (None, False)
