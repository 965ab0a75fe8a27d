"""A remove or a merge is kept for as long as an earlier add may come back, and no longer."""

import numpy as np
import pytest
from confluent_kafka import Message

from edgewake.schemas.stored import mailbox
from edgewake.worker.group.peers import Mailboxes
from tests.core.edge.edge_streams import ADD, ERASE_DST, MERGE, REMOVE, stream_of
from tests.core.edge.replication.memory_group import A, B, C, D, Group
from tests.core.edge.replication.races import (
    act_at_random,
    edges_to,
    expire_at_home,
    kept,
    rebalance_at_random,
    send,
)


def remove_others(group, shard, count):
    src = group.id_in(shard, "busy")
    dst = [one for n in range(4 * count) if group.home(one := f"x{n}") == 0][:count]
    group.apply(stream_of([src] * count, dst, 1001.0, REMOVE))


@pytest.mark.parametrize("op", [REMOVE, MERGE])
@pytest.mark.parametrize("meanwhile", ["many removes", "a full checkpoint"])
def test_an_add_may_come_back_however_late(op, meanwhile):
    group = Group(A, B, C, node_ttl=100)
    (src, dst), user = expire_at_home(group), group.id_in(2, "user")
    send(group, (ADD, src, dst), (MERGE, user, src) if op == MERGE else (REMOVE, src, dst))
    for _ in range(6):
        for owned in (B, C):
            group.receive(owned)
            if meanwhile == "many removes":
                remove_others(group, *owned, 4000)
                group.commit(owned)
            else:
                group.rewrite(owned)
                group.restart(owned)
    assert kept(group)
    group.settle()
    assert edges_to(group, dst) == ({user: 1} if op == MERGE else {})
    assert not kept(group)


@pytest.mark.parametrize("home", range(3))
def test_a_user_s_remove_cancels_a_visitor_s_add_that_is_behind_the_history(home):
    group = Group(A, B, C, node_ttl=100)
    (visitor, dst), user = expire_at_home(group), group.id_in(home, "user")
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    group.commit(B)
    group.receive((home,))
    send(group, (REMOVE, user, dst))
    group.settle()
    assert edges_to(group, dst) == {}


@pytest.mark.parametrize("rounds", range(1, 5))
def test_a_user_s_remove_after_a_rebalance_cancels_a_forwarded_add(rounds):
    group = Group(A, B, C, node_ttl=100)
    (visitor, dst), user = expire_at_home(group), group.id_in(2, "user")
    remove_others(group, 2, 100)  # so that stamps are ahead of the count of adds
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    for _ in range(rounds):
        group.exchange()
    for owned in (B, C) * 2:
        group.receive(owned)
        group.commit(owned)
    group.assign(A, B, C)
    group.receive(C)
    send(group, (REMOVE, user, dst))
    group.settle()
    assert edges_to(group, dst) == {}


@pytest.mark.parametrize("op", [REMOVE, MERGE])
@pytest.mark.parametrize("successors", [((0, 1, 2),), ((0, 1), C)])
def test_a_forwarded_event_may_be_read_before_an_earlier_add_s_cause(op, successors):
    group = Group(A, B, C, node_ttl=100)
    (src, dst), user = expire_at_home(group), group.id_in(1, "user")
    send(group, (ADD, src, dst))
    group.assign(*successors)
    ends = ([user], [src]) if op == MERGE else ([src], [dst])
    [value] = mailbox.encode_forwarded(stream_of(*ends, 1001.0, op).events())
    message = Message(partition=1, offset=0, key=mailbox.FORWARDED_EVENTS_KEY, value=value)
    model = group.models[successors[0]]
    Mailboxes({}, model.replica).read([message], model.apply)
    group.settle()
    assert edges_to(group, dst) == ({user: 1} if op == MERGE else {})
    assert not kept(group)


@pytest.mark.parametrize("successors", [None, ((0, 1, 2),)])
def test_steady_merges_and_removes_do_not_pile_up(successors):
    group, most = Group(A, B, C), 0
    for n in range(60):
        if successors and n == 10:
            group.assign(*successors)
        for shard in range(3):
            visitor, user = group.id_in(shard, f"v{n}-"), group.id_in((shard + 1) % 3, f"u{n}-")
            send(group, (ADD, visitor, "a"), (REMOVE, visitor, "b"), (MERGE, user, visitor))
        group.exchange()
        most = max(most, kept(group))
    assert 9 <= most <= 9 * 6
    assert bool(kept(group)) == (not successors)
    group.settle()
    assert not kept(group)


def test_a_worker_that_was_always_alone_keeps_none_and_sends_no_mail():
    group = Group(whole := (0, 1))
    send(group, (ADD, "v", "a"), (REMOVE, "v", "a"), (MERGE, "u", "v"))
    assert not group.commit(whole).mail
    assert not kept(group)


def test_a_worker_does_not_wait_for_a_home_that_is_down():
    group = Group(A, B)
    send(group, (REMOVE, group.id_in(1, "u"), group.id_in(0, "a")))
    for _ in range(3):
        group.commit(B)
        group.receive(B)
    assert kept(group) == 1
    assert not group.models[B].unsettled()
    assert len(group.mailboxes[0]) == 1


@pytest.mark.parametrize("op", [MERGE, REMOVE])
def test_a_history_does_not_wait_for_a_new_dst_s_home(op):
    group = Group(A, B, C)
    dst, visitor, user, heir = map(group.id_in, (0, 1, 2, 2), "dvuw")
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    group.commit(B)
    group.receive(C)
    send(group, (MERGE, heir, user) if op == MERGE else (REMOVE, user, dst))
    group.settle()
    assert edges_to(group, dst) == ({heir: 1} if op == MERGE else {})


@pytest.mark.parametrize("home", [0, 2, 3])
@pytest.mark.parametrize("then", ["nothing", "a full checkpoint", "a rebalance"])
def test_a_late_history_brings_back_no_erased_dst(home, then):
    group = Group(first := (0, 3), B, C)
    dst, visitor, user = map(group.id_in, (0, 1, home), ("secret", "v", "u"))
    send(group, (ADD, visitor, dst), (ERASE_DST, "", dst))
    for owned in (first, C) * 3:
        group.receive(owned)
        group.commit(owned)
        if then == "a full checkpoint":
            group.rewrite(owned)
            group.restart(owned)
    send(group, (MERGE, user, visitor))
    if then == "a rebalance":
        group.assign(A, B, C, (3,))
    group.commit(B)
    group.settle()
    assert not group.topics.mention(dst)
    assert not kept(group)


@pytest.mark.parametrize("confirmed", [False, True])
@pytest.mark.parametrize("crash", [False, True])
def test_a_late_history_s_expired_dst_does_not_take_a_later_history_s_edge_with_it(
    confirmed, crash
):
    group = Group(A, B, C, D, node_ttl=100)
    slow, dst = expire_at_home(group)
    visitor, one, other = map(group.id_in, (3, 2, 2), "vuw")
    for act in (group.follow, group.receive):
        act(C)
        act(D)
    if crash:
        group.restart(C)
    send(group, (ADD, visitor, dst))
    if confirmed:
        for act, owned in ((group.commit, D), (group.receive, A), (group.commit, A)):
            act(owned)
        group.follow(D)
    send(group, (MERGE, one, slow), (MERGE, other, visitor))
    group.commit(B)
    group.commit(D)
    group.receive(C)
    group.settle()
    assert edges_to(group, dst) == {other: 1}


def test_a_history_s_expired_edge_does_not_join_a_new_copy_of_its_dst():
    group = Group(A, B, C, node_ttl=100)
    (visitor, dst), (user, other) = expire_at_home(group), map(group.id_in, (2, 2), "uw")
    news = group.mailboxes[2].copy()
    group.mailboxes[2].clear()
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    group.commit(B)
    group.mailboxes[2] += news  # as if B's commit had come just before A's
    group.follow(C)
    send(group, (ADD, other, dst))
    group.settle()
    assert edges_to(group, dst) == {user: 1, other: 1}


def test_a_merge_on_one_worker_keeps_an_add_that_followed_its_dst_s_erasure():
    group = Group(A, B, C)
    dst, visitor, user = map(group.id_in, (0, 1, 1), "dvu")
    send(group, (ERASE_DST, "", dst))
    group.commit(A)
    group.receive(B)
    send(group, (ADD, visitor, dst), (MERGE, user, visitor))
    group.settle()
    assert edges_to(group, dst) == {user: 1}


@pytest.mark.parametrize("fate", ["expired", "new", "erased"])
@pytest.mark.parametrize("seed", range(20))
def test_chains_of_merges_end_as_on_a_lone_worker_in_any_order_of_mail(fate, seed):
    random, group, lone = np.random.default_rng(seed), Group(A, B, C, node_ttl=100), Group((0,))
    reader, dst = expire_at_home(group)
    people = [reader, group.id_in(1, "second"), group.id_in(2, "third")]
    dst, erased_at = dst if fate == "expired" else group.id_in(0, "secret"), random.integers(1, 12)
    for n in range(12):
        op, who = random.choice([ADD, MERGE, REMOVE], p=[0.4, 0.5, 0.1]), random.integers(3)
        src, user = people[who], group.id_in(random.integers(1, 3), f"user{n}-")
        events = [(op, user, src) if op == MERGE else (op, src, dst)]
        if fate == "erased" and n >= erased_at:
            events = [(ERASE_DST, "", dst)] * bool(n == erased_at) + events * bool(op != ADD)
        for each in (group, lone):
            send(each, *events)
        if op == MERGE:  # the user's events come after the history
            group.commit(group.owner_of(group.home(src)))
            group.receive(group.owner_of(group.home(user)))
            people[who] = user
        act_at_random(group, random, [0.1, 0.45, 0.45])  # the dst's home is slow
        rebalance_at_random(group, random)
    group.settle(most=40)  # a chain's receipts close one after another
    assert edges_to(group, dst) == edges_to(lone, dst)
    assert fate != "erased" or not group.topics.mention(dst)
    assert not kept(group)
