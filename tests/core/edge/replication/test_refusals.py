"""Events on a dst that has just left its home, though their worker has yet to hear of that."""

import numpy as np
import pytest

from tests.core.edge.edge_streams import (
    ADD,
    DISLIKE,
    ERASE_DST,
    ERASE_SRC,
    MERGE,
    REMOVE,
    stream_of,
)
from tests.core.edge.replication.memory_group import A, B, C, Group, assert_consistent
from tests.core.edge.replication.races import edges_to, expire_at_home, send


@pytest.mark.parametrize("limit", [{"node_ttl": 100}, {"max_nodes": 16}])
@pytest.mark.parametrize("then", ["a commit", "the news", "a crash", "a rebalance"])
@pytest.mark.parametrize(
    ("ops", "later", "count"),
    [
        ([ADD], [], 1),
        ([ADD, ADD], [ADD], 3),
        ([DISLIKE], [ADD], 0),
        ([ADD, ADD], [REMOVE], None),
        ([ADD, ADD], [REMOVE, ADD], 1),
        ([ADD], [ERASE_SRC], None),
    ],
)
def test_events_on_a_dst_that_has_just_expired_at_home_start_a_new_one(
    limit, then, ops, later, count
):
    group = Group(A, B, **limit)
    src, dst = expire_at_home(group)

    def send_all(ops):
        for op in ops:
            group.apply(stream_of([src], ["" if op == ERASE_SRC else dst], 1001.0, op))

    send_all(ops)
    if then == "a commit":
        group.commit(B)
    elif then == "a crash":
        group.restart(B, full=False)
    elif then == "a rebalance":
        group.assign(B, A)
    group.follow(B)
    group.receive(B)
    send_all(later)
    group.settle()
    assert group.edges().get((src, dst)) == count
    assert_consistent(group)


@pytest.mark.parametrize("refused", [False, True])
def test_an_add_is_kept_when_the_mail_is_ahead_of_its_dst_s_last_row(refused):
    group = Group(A, B, node_ttl=100)
    src, dst = expire_at_home(group)
    if refused:
        send(group, (ADD, src, dst))
        for act, owned in ((group.commit, B), (group.receive, A), (group.commit, A)):
            act(owned)
    group.receive(B)
    send(group, (ADD, src, dst))
    group.follow(B)
    group.settle()
    assert edges_to(group, dst) == {src: 1 + refused}
    assert_consistent(group)


@pytest.mark.parametrize("successors", [None, (A, B), ((0, 1),)])
def test_a_remove_cancels_an_add_that_comes_back_to_a_restored_worker(successors):
    group = Group(A, B, node_ttl=100)
    src, dst = expire_at_home(group)
    group.apply(stream_of([src, src], [dst, dst], 1001.0, np.array([ADD, REMOVE])))
    if successors:
        group.assign(*successors)
    else:
        group.restart(B, full=False)
    group.settle()
    assert (src, dst) not in group.edges()


@pytest.mark.parametrize("op", [ERASE_SRC, ERASE_DST])
def test_an_add_comes_back_though_an_end_was_erased_long_before(op):
    group = Group(A, B, node_ttl=100)
    ends = (
        ([group.id_in(1, "reader")], [""]) if op == ERASE_SRC else ([""], [group.id_in(0, "old")])
    )
    group.apply(stream_of(*ends, 0.0, op))
    group.settle()
    src, dst = expire_at_home(group)
    group.apply(stream_of([src], [dst], 1001.0))
    group.settle()
    assert group.edges()[src, dst] == 1


@pytest.mark.parametrize("hears_first", [False, True])
def test_an_add_from_a_fast_clock_does_not_bring_back_an_erased_dst(hears_first):
    group = Group(A, B)
    src, dst = group.id_in(1, "u"), group.id_in(0, "a")
    group.apply(stream_of([src], [dst]))
    group.settle()
    group.apply(stream_of([src], [dst], 60.0))
    group.apply(stream_of([""], [dst], 2.0, ERASE_DST))
    group.commit(A)
    if hears_first:
        group.receive(B)
    group.settle()
    assert group.edges() == {}
    assert ("dst", dst) not in group.topics.output


def test_a_copy_leaves_with_a_dst_that_was_evicted_before_it_was_ever_stored():
    group = Group(A, B, max_nodes=6)  # which is three dst at each home
    src, first, *others = group.id_in(1, "u"), *(group.id_in(0, name) for name in "abcd")
    group.apply(stream_of([src] * 4, [first, *others], np.arange(4.0)))
    group.settle()
    assert group.edges() == {(src, dst): 1 for dst in others}
    assert_consistent(group)


@pytest.mark.parametrize("stored", [False, True])
def test_an_add_is_kept_when_its_worker_never_saw_the_dst_that_has_expired(stored):
    group = Group(A, B, node_ttl=100)
    src, dst = group.id_in(1, "reader"), group.id_in(0, "old")
    group.apply(stream_of([group.id_in(0, "last")], [dst]))
    if stored:
        group.commit(A)
    others = [group.id_in(0, f"v{n}-") for n in range(40)]
    group.apply(stream_of(others, [group.id_in(0, "new")] * 40, ts=1000.0))
    group.commit(A)
    send(group, (ADD, src, dst))
    group.settle()
    assert edges_to(group, dst) == {src: 1}
    assert_consistent(group)


def test_an_add_is_kept_when_an_earlier_one_of_its_message_evicts_its_dst():
    group = Group(A, B, max_nodes=6)  # which is three dst at each home
    src, (old, *others, new) = group.id_in(1, "u"), (group.id_in(0, name) for name in "abcd")
    for ts, dst in enumerate([old, *others]):
        group.apply(stream_of([src], [dst], ts))
        group.settle()
    group.apply(stream_of([src, src], [new, old], np.array([10.0, 11.0])))
    group.settle()
    assert group.edges() == {(src, others[1]): 1, (src, new): 1, (src, old): 1}


@pytest.mark.parametrize("limit", [{"node_ttl": 100}, {"max_nodes": 24}])
@pytest.mark.parametrize("home", range(3))
@pytest.mark.parametrize("before", ["nothing", "a commit", "the news"])
@pytest.mark.parametrize("after", ["nothing", "a crash", "a rebalance", "a lone worker"])
def test_a_merged_visitor_s_adds_reach_the_user(limit, home, before, after):
    group = Group(A, B, C, **limit)
    (visitor, dst), user = expire_at_home(group), group.id_in(home, "user")
    send(group, *[(ADD, visitor, dst)] * 2)
    if before != "nothing":
        group.commit(B)
    if before == "the news":
        group.follow(B)
        group.receive(B)
    send(group, (MERGE, user, visitor))
    if after == "a crash":
        group.restart(B, full=False)
    elif after == "a rebalance":
        group.assign((0,), (1, 2))
    elif after == "a lone worker":
        group.assign((0, 1, 2))
    group.settle()
    assert edges_to(group, dst) == {user: 2}
    assert ("dst", dst) in group.topics.output
    assert not group.topics.mention(visitor)
    assert_consistent(group)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize(
    "events",
    [
        [(DISLIKE, "v", "d"), (MERGE, "u", "v"), (ADD, "u", "d")],
        [(ADD, "v", "d"), (REMOVE, "v", "d"), (MERGE, "u", "v")],
        [(ADD, "v", "d"), (MERGE, "u", "v"), (REMOVE, "v", "d")],
        [(ADD, "v", "d"), (MERGE, "u", "v"), (REMOVE, "u", "d")],
        [(ADD, "v", "d"), (REMOVE, "u", "d"), (MERGE, "u", "v")],
        [(ADD, "v", "d"), (MERGE, "u", "v"), (MERGE, "w", "u")],
        [(ADD, "v", "d"), (MERGE, "u", "v"), (MERGE, "v", "u")],
        [(ADD, "v", "d"), (MERGE, "u", "v"), (ERASE_SRC, "u", ""), (ADD, "u", "other")],
        [(ADD, "v", "d"), (ERASE_SRC, "v", ""), (ADD, "v", "other"), (MERGE, "u", "v")],
        [(ADD, "v", "d"), (MERGE, "u", "v"), *[(ADD, "v", "d")] * 2, (MERGE, "w", "v")],
        [(MERGE, "u", "v"), (ADD, "v", "d")],
    ],
)
def test_events_around_a_merge_end_as_on_a_lone_worker(events, crash):
    def run(group):
        visitor, dst = expire_at_home(group) if B in group.models else ("v", "d")
        names = {"v": visitor, "d": dst} | {one: group.id_in(1, f"user-{one}") for one in "uw"}
        send(group, *((op, names.get(a, a), names.get(b, b)) for op, a, b in events))
        if crash:
            group.restart(list(group.models)[-1], full=False)
        group.settle()
        return {one: edges_to(group, dst).get(names[one]) for one in "uvw"}

    assert run(Group(A, B, node_ttl=100)) == run(Group((0, 1)))


@pytest.mark.parametrize("erased", ["user", "dst"])
@pytest.mark.parametrize("rounds", range(5))
def test_a_merged_visitor_s_add_brings_back_no_erased_end(erased, rounds):
    group = Group(A, B, C, node_ttl=100)
    (visitor, dst), user = expire_at_home(group), group.id_in(2, "user")
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    for _ in range(rounds):
        group.exchange()
    send(group, (ERASE_SRC, user, "") if erased == "user" else (ERASE_DST, "", dst))
    group.settle()
    assert edges_to(group, dst) == {}
    assert not group.topics.mention(user if erased == "user" else dst)


def test_a_backup_has_an_add_that_is_read_before_its_visitor_s_history():
    group = Group(A, B, C, node_ttl=100)
    (visitor, dst), user = expire_at_home(group), group.id_in(2, "user")
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    group.assign(whole := (0, 1, 2))
    group.receive(whole)
    assert edges_to(group, dst) == {user: 1}
