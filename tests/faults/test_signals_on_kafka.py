"""Dislikes, tags, merges and the lists of seen dst, through real workers."""

from itertools import islice

from edgewake.worker.client import Recommender
from tests.support.click_stream import clicks, with_signals
from tests.support.promises import check_promises, published_seen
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
    assert '"id"' in shown
    assert not [dst for dst in seen if f'"{dst}"' in shown]

    deployment.command("erase", "dst", "a0")
    deployment.wait_until(
        lambda: not any("a0" in one for one in published_seen(deployment).values()), "the lists"
    )
    worker.kill()
    run_until(lambda: has_lists(False))
