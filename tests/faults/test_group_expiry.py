"""Expiry and caps in a group, and weights that invite overflow."""

from itertools import count, islice

import pytest

from tests.support.click_stream import FIRST_TIME, at_home, clicks, edges_after
from tests.support.faulty import NO_EVICTION
from tests.support.promises import check_output_equals_state, check_promises, edges_of
from tests.support.traps import TOMBSTONE
from tests.support.waiting import eventually

DAY = 86_400.0
SLOW_READER = {"consume.feed.BATCH": 20, "schedule.MOST_BYTES": 1}


def regulars(shard: int, first_day: float, last_day: float, length: int) -> list[dict]:
    """Events in which the same few srcs of one shard keep coming back to the same few dsts."""
    users = list(islice((f"r{n}" for n in count() if at_home(f"r{n}", shard, 2)), 3))
    step = (last_day - first_day) * DAY / length
    return [
        {
            "src": users[n % 3],
            "dst": f"d{shard}-{n % 8}",
            "ts": FIRST_TIME + first_day * DAY + n * step,
        }
        for n in range(length)
    ]


def check_output(deployment):
    deployment.wait_until_caught_up()
    eventually(lambda: check_output_equals_state(deployment, deployment.snapshot()))
    return deployment.snapshot()


def test_a_partition_that_is_days_ahead_expires_nobody_on_a_lone_worker(deploy):
    deployment = deploy(partitions=2, node_ttl=DAY, edge_ttl=DAY, constants=SLOW_READER)
    deployment.send(regulars(1, 0, 0.1, 100))
    worker = deployment.start()
    deployment.wait_until_caught_up()
    worker.stop()
    deployment.send(regulars(0, 10, 10.1, 300) + regulars(1, 0.1, 10, 2_000))

    deployment.start()

    check_promises(deployment)


def test_shared_rows_expire_by_the_shard_that_is_behind(deploy):
    deployment = deploy(partitions=2, node_ttl=DAY, edge_ttl=DAY, kafka=NO_EVICTION)
    a, b = deployment.start_group("ab")
    deployment.send(regulars(1, 0, 0.1, 100))
    deployment.wait_until_caught_up()
    b.stop()
    deployment.send(regulars(1, 0.1, 10, 3_000))
    deployment.constants = SLOW_READER
    deployment.set_trap("b", "stored")
    deployment.start("b")
    deployment.wait_until_trapped("b", "stored")
    assert deployment.manifests()[1].behind
    a.stop()  # its restore reads that manifest, whenever it would have arrived
    a = deployment.start("a")

    deployment.send(regulars(0, 10, 10.1, 300))

    deployment.wait_until(
        lambda: sum(deployment.manifests()[0].positions.values()) == 300, "shard 0"
    )
    assert {f"d1-{n}" for n in range(8)} <= set(a.memory()["dst"])
    deployment.release("b", "stored")
    check_promises(deployment)


def test_what_expires_in_a_group_leaves_the_state_and_the_output(deploy):
    deployment = deploy(partitions=2, node_ttl=DAY, edge_ttl=DAY)
    workers = deployment.start_group("ab")
    deployment.send(islice(clicks(users=50, items=20), 300))
    check_promises(deployment)

    later = regulars(0, 5, 5.1, 400) + regulars(1, 5, 5.1, 400)
    deployment.send(later)

    snapshot = check_output(deployment)
    assert edges_of(snapshot) == edges_after(later)
    for role in ("src", "dst"):
        assert set(snapshot.model.ids(role)) == {event[role] for event in later}
    deployment.wait_until(
        lambda: all(len(worker.memory()["dst"]) == 16 for worker in workers), "memories to shrink"
    )


@pytest.mark.parametrize(
    ("crash", "then"), [(False, None), (True, None), (True, "merge"), (True, "remove")]
)
def test_an_add_counts_when_its_dst_has_just_expired_on_another_worker(deploy, crash, then):
    deployment = deploy(partitions=2, node_ttl=DAY, kafka=NO_EVICTION)
    _, b = deployment.start_group("ab")
    [old] = islice((f"old{n}" for n in count() if at_home(f"old{n}", 0, 2)), 1)
    [add] = [event | {"dst": old} for event in regulars(1, 0, 0, 1)]
    deployment.send([add])
    check_promises(deployment)
    deployment.hold_in_commit("a", TOMBSTONE, later := regulars(0, 5, 5.1, 100))

    raced, user = [add | {"ts": later[-1]["ts"]}] * 2, later[0]["src"]
    deployment.send(raced)
    if then == "remove":
        remove = raced[0] | {"op": "remove"}
        others = [remove | {"dst": f"other{n}"} for n in range(40_000)]
        deployment.send([remove, *others])
        raced = []
    elif then == "merge":
        merge = {"op": "merge", "src": user, "visitor": add["src"], "ts": later[-1]["ts"]}
        deployment.send([merge], key=lambda event: event["visitor"])
        raced = [event | {"src": user} for event in raced]
    deployment.wait_until(lambda: deployment.lag(deployment.topics.input, 1) == 0, "b")
    if crash:
        b.kill()
    deployment.release("a", TOMBSTONE)
    if crash:
        deployment.start("b")

    assert edges_of(check_output(deployment)) == edges_after(later + raced)


def test_a_merge_keeps_an_add_that_follows_its_dst_s_erasure_while_a_worker_hangs(deploy):
    deployment = deploy(partitions=3, kafka=NO_EVICTION)
    _, b, c = deployment.start_group("abc")
    dst, user, visitor = (
        next(f"{prefix}{n}" for n in count() if at_home(f"{prefix}{n}", shard, 3))
        for prefix, shard in zip("duv", (0, 0, 1), strict=True)
    )
    deployment.send([add := {"src": visitor, "dst": dst, "ts": FIRST_TIME}])
    check_promises(deployment)
    c.pause()
    deployment.send([{"op": "erase", "dst": dst, "ts": FIRST_TIME + 1}], key=lambda _: dst)
    deployment.wait_until(lambda: dst not in b.memory()["dst"], "the news")

    add |= {"ts": FIRST_TIME + 2}
    merge = {"op": "merge", "src": user, "visitor": visitor, "ts": FIRST_TIME + 3}
    deployment.send([add, merge], key=lambda _: visitor)
    deployment.wait_until(lambda: deployment.lag(deployment.topics.input) == 0, "b")
    c.wake()

    assert edges_of(check_output(deployment)) == edges_after([add | {"src": user}])


@pytest.mark.parametrize("crash", [False, True])
def test_an_add_that_follows_its_dst_s_erasure_counts_though_the_home_hangs(deploy, crash):
    """In one partition the offsets decide, against the times."""
    deployment = deploy(partitions=2, kafka=NO_EVICTION)
    home, _ = deployment.start_group("ab")
    dst, earlier, later = (
        next(f"{prefix}{n}" for n in count() if at_home(f"{prefix}{n}", shard, 2))
        for prefix, shard in zip("duv", (0, 1, 1), strict=True)
    )
    deployment.send([{"src": earlier, "dst": dst, "ts": FIRST_TIME}])
    check_promises(deployment)
    home.pause()
    add = {"src": later, "dst": dst, "ts": FIRST_TIME + 1}
    erase = {"op": "erase", "dst": dst, "ts": FIRST_TIME + 2}
    fast = {"src": earlier, "dst": dst, "ts": FIRST_TIME + 60}
    deployment.send([fast, erase, add, add], key=lambda _: later)
    deployment.wait_until(lambda: deployment.lag(deployment.topics.input) == 0, "the reader")
    if crash:
        home.kill()
        deployment.start("a")
    home.wake()

    assert edges_of(check_output(deployment)) == edges_after([add, add])


def test_one_device_that_is_ahead_expires_nobody_in_an_undirected_group(deploy):
    deployment = deploy(partitions=2, node_ttl=3600, undirected=True)
    deployment.start_group("ab")
    deployment.send({"src": f"u{n}", "dst": f"a{n}", "ts": FIRST_TIME} for n in range(100))
    deployment.wait_until_caught_up()
    deployment.send({"src": "bad", "dst": f"b{n}", "ts": FIRST_TIME + DAY} for n in range(100))

    assert check_output(deployment).model.counts()["src"] == 301


def test_ever_new_ids_leave_memory_and_the_output_within_the_cap(deploy):
    deployment = deploy(partitions=2, max_nodes=200)
    workers = deployment.start_group("ab")
    for start in range(0, 1_200, 60):
        deployment.send(
            {"src": f"u{n}", "dst": f"a{n}", "ts": FIRST_TIME + n} for n in range(start, start + 60)
        )
        deployment.wait_until_caught_up()

    counts = check_output(deployment).model.counts()
    assert 0 < counts["src"] + counts["dst"] <= 2 * 200
    for memory in (worker.memory() for worker in workers):
        assert len(memory["src"]) + len(memory["dst"]) <= 2 * 200


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_huge_weights_on_a_few_hot_rows_leave_every_vector_finite(deploy, preset):
    deployment = deploy(partitions=2, preset=preset)
    deployment.start_group("ab")
    weights = (1e-30, 1e9, 1e18)
    events = enumerate(clicks(users=6, items=3))
    with deployment.under_load(event | {"weight": weights[n % 3]} for n, event in events):
        deployment.wait_for_progress(500)

    model = check_promises(deployment).model
    assert abs(model.dst_vectors(model.ids("dst"))).max() < 1e3
