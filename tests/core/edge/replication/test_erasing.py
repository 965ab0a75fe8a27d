"""The news of an erasure, its tickets and its acknowledgements, among merges and rebalances."""

import struct

import numpy as np
import pytest

from edgewake.schemas.events import erasing
from tests.core.edge.edge_streams import ADD, ERASE_DST, MERGE
from tests.core.edge.replication.memory_group import A, B, C, D, Group, assert_consistent
from tests.core.edge.replication.races import (
    act_at_random,
    edges_to,
    kept,
    rebalance_at_random,
    send,
)


def run(group, *workers, rounds=5):
    for owned in workers * rounds:
        for act in (group.receive, group.follow, group.commit):
            act(owned)


@pytest.mark.parametrize("down", [C, D])
@pytest.mark.parametrize("then", ["nothing", "a full checkpoint", "a rebalance"])
def test_a_merge_keeps_an_add_that_follows_an_erasure_while_a_shard_is_down(down, then):
    group = Group(A, B, C, D)
    dst, visitor, user = map(group.id_in, (0, 1, 2), "dvu")
    send(group, (ERASE_DST, "", dst))
    run(group, *(owned for owned in (A, B, C, D) if owned != down))
    if then == "a full checkpoint":
        group.rewrite(B)
        group.restart(B)
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    group.commit(B)
    if then == "a rebalance":
        group.assign((0, 2), B, D)
    group.read(2)
    group.settle()
    assert edges_to(group, dst) == {user: 1}
    assert not kept(group)


@pytest.mark.parametrize("home", [0, 2])
@pytest.mark.parametrize("rounds", range(4))
def test_a_history_from_between_two_erasures_does_not_bring_the_dst_back(home, rounds):
    group = Group(A, B, C)
    dst, visitor, user = map(group.id_in, (0, 1, home), ("secret", "v", "u"))
    send(group, (ERASE_DST, "", dst))
    run(group, A, B, C, rounds=1)
    run(group, A, C, rounds=rounds)
    send(group, (ADD, visitor, dst), (MERGE, user, visitor), (ERASE_DST, "", dst))
    run(group, A, C)
    group.commit(B)
    group.settle()
    assert not group.topics.mention(dst)
    assert not kept(group)


@pytest.mark.parametrize("successors", [(A, (1, 2)), ((0, 1), C), ((0, 1, 2),)])
@pytest.mark.parametrize("acknowledged", [False, True])
def test_a_rebalance_keeps_the_adds_of_a_shard_that_had_the_news(successors, acknowledged):
    group = Group(A, B, C)
    dst, later, earlier = map(group.id_in, (0, 1, 2), "duv")
    send(group, (ADD, earlier, dst), (ERASE_DST, "", dst))
    run(group, A, B, rounds=1 + acknowledged)
    send(group, (ADD, later, dst))
    group.assign(*successors)
    group.read(2)
    group.settle()
    assert edges_to(group, dst) == {later: 1}
    assert ("dst", dst) in group.topics.output


@pytest.mark.parametrize("first", [1, 2])
@pytest.mark.parametrize("commit", [False, True])
def test_a_merge_between_a_worker_s_shards_keeps_an_add_whichever_had_the_news(first, commit):
    group = Group(A, both := (1, 2))
    dst, visitor, user = map(group.id_in, (0, 1, 2), "dvu")
    send(group, (ERASE_DST, "", dst))
    group.commit(A)
    group.read(first)
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    if commit:
        group.commit(both)
        run(group, A)
    group.settle()
    assert edges_to(group, dst) == {user: 1}
    assert ("dst", dst) in group.topics.output


@pytest.mark.parametrize("restored", [False, True])
def test_an_edge_from_before_an_erasure_does_not_join_the_dst_s_next_generation(restored):
    group = Group(A, B, C)
    dst, earlier, later = map(group.id_in, (0, 1, 2), "duv")
    send(group, (ADD, earlier, dst), (ERASE_DST, "", dst))
    run(group, A, C)
    send(group, (ADD, later, dst))
    run(group, A, C)
    (group.restart if restored else group.follow)(B)
    group.settle()
    assert edges_to(group, dst) == {later: 1}


@pytest.mark.parametrize("erasures", [1, 2])
@pytest.mark.parametrize("commits", [1, 10])
def test_an_add_after_the_news_is_not_confirmed_by_an_erased_dst_s_rows(erasures, commits):
    group = Group(A, B)
    dst, first, src = map(group.id_in, (0, 0, 1), "duv")
    for event in [(ADD, first, dst), (ERASE_DST, "", dst)] * erasures:
        send(group, event)
        group.commit(A)
    for owned in (A, B) * commits:
        group.receive(owned)
        group.commit(owned)
    send(group, (ADD, src, dst))
    while group.unfollowed[B][0]:
        group.follow(B, 1)
    group.settle()
    assert edges_to(group, dst) == {src: 1}


@pytest.mark.parametrize("successors", [((0, 1), C), ((0, 1, 2),)])
def test_a_new_owner_s_acknowledgement_admits_no_cause_of_the_last_owner(successors):
    group = Group(A, B, C)
    dst = group.id_in(0, "secret")
    send(group, (ADD, group.id_in(1, "u"), dst), (ERASE_DST, "", dst))
    group.assign(*successors)
    group.read(1)
    group.settle()
    assert not group.topics.mention(dst)


@pytest.mark.parametrize("held", [False, True])
def test_an_old_deletion_does_not_take_the_next_generation_that_a_history_brought(held):
    group = Group(A, B, C)
    dst, first, visitor, user = map(group.id_in, (0, 0, 1, 2), "dwvu")
    send(group, (ADD, first, dst))
    run(group, A, B, *[C] * held)
    send(group, (ERASE_DST, "", dst))
    run(group, A, B)
    older = len(group.unfollowed[C][0])
    send(group, (ADD, visitor, dst))
    run(group, B, A)
    send(group, (MERGE, user, visitor))
    group.commit(B)
    group.receive(C)
    group.follow(C, older)
    group.settle()
    assert edges_to(group, dst) == {user: 1}
    assert_consistent(group)


def test_one_shard_s_closing_lets_no_older_history_into_another():
    group = Group(A, B, (2, 3))
    dst, visitor, user = map(group.id_in, (0, 1, 2), ("secret", "v", "u"))
    send(group, (ADD, visitor, dst), (ERASE_DST, "", dst))
    run(group, A, (2, 3))
    send(group, (MERGE, user, visitor))
    run(group, B, A)
    group.read(3)
    group.settle()
    assert not group.topics.mention(dst)


def test_the_news_of_format_2_drops_an_unconfirmed_copy_and_leaves_no_entry():
    group = Group(A, B)
    dst = group.id_in(0, "secret")
    send(group, (ADD, group.id_in(1, "u"), dst), (ERASE_DST, "", dst))
    group.commit(A)
    [news] = group.mailboxes[1]
    body = struct.pack("<BIIiI?H", 1, 1, 1, 0, 0, True, len(dst)) + dst.encode()
    group.mailboxes[1][0] = news[:1] + body
    group.settle()
    assert not group.topics.mention(dst)
    assert not kept(group)


def test_an_erasure_that_a_lone_worker_inherits_leaves_no_entry():
    group = Group(whole := (0, 1))
    model = group.models[whole]
    model.replica.take_forwarded([erasing("dst", "d")], model.apply)
    group.commit(whole)
    assert kept(group)
    group.settle()
    assert not kept(group)


@pytest.mark.parametrize("seed", range(30))
def test_erasures_take_only_the_adds_before_them_in_any_order_of_mail(seed):
    """The dst's home is slow, and with an odd seed shard 3 is down until the end."""
    random, group = np.random.default_rng(seed), Group(A, B, C, D)
    dst, people = group.id_in(0, "secret"), [group.id_in(1, "first"), group.id_in(2, "second")]

    def merge(who, name):
        visitor, people[who] = people[who], group.id_in(random.integers(1, 3), name)
        send(group, (MERGE, people[who], visitor))
        group.commit(group.owner_of(group.home(visitor)))
        group.read(group.home(people[who]))

    for erasure in range(random.integers(1, 4)):
        send(group, (ERASE_DST, "", dst))
        group.commit(group.owner_of(0))
        adds = [0, 0]
        for n in range(random.integers(1, 6)):
            who = random.integers(2)
            if random.random() < 0.5:
                send(group, (ADD, people[who], dst))
                adds[who] += 1
            else:
                merge(who, f"user{erasure}-{n}-")
            act_at_random(group, random, [0.2, 0.4, 0.4])
            if not seed % 2 and random.random() < 0.5:
                run(group, D, rounds=1)
            rebalance_at_random(group, random, D)
    group.settle(most=40)
    assert edges_to(group, dst) == {one: n for one, n in zip(people, adds, strict=True) if n}
    assert (("dst", dst) in group.topics.output) == any(adds)
    assert not kept(group)
    assert_consistent(group)
