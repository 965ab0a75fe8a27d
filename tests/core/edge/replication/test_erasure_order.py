"""In a group too, the erasure of a dst takes the events before it, and no later one."""

from collections import deque
from itertools import count

import numpy as np
import pytest
from confluent_kafka import Message

from edgewake.core.edge.graph.nodes import DST
from edgewake.core.edge.scorers.default.declaration import HALF_LIVES
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.events import EdgeEvent, erasing
from edgewake.worker.group.peers import Mailboxes
from tests.core.edge.edge_streams import fields
from tests.core.edge.replication.memory_group import A, B, C, Group, assert_consistent
from tests.core.edge.replication.races import ASSIGNMENTS, act_at_random, edges_to, kept


class ReadingGroup(Group):
    """The owner of shard k reads partition k, and forwards events as a worker does."""

    def __init__(self, *assignment, **settings):
        self._peers, self._next, self._inherited = {}, [count() for _ in range(3)], set()
        super().__init__(*assignment, **settings)

    def take(self, partition, *events):
        owned = self.owner_of(partition)
        for shard in self._inherited.intersection(owned):
            self.read(shard)
        for event in events:
            event.place = partition, next(self._next[partition])
            if event.op == "erase":
                node, offsets = node_hash("dst", event.dst), dict([event.place])
                event.erasure = Erasure(node, "input", "id", offsets, event.ts, partition)
        self.models[owned].apply(self._peers[owned].forward(events))

    def read(self, shard):
        owned, mail = self.owner_of(shard), self.mailboxes[shard]
        self._inherited.discard(shard)
        self._peers[owned].read([mail.popleft() for _ in list(mail)], self.models[owned].apply)

    def settle(self):
        for _ in range(2):  # the models know nothing of events that wait to be forwarded
            super().settle(most=40)

    def _load(self, owned, epoch):
        super()._load(owned, epoch)
        self._peers[owned] = Mailboxes({}, self.models[owned].replica)
        self._inherited.update(owned)

    def _post(self, owned, mail):
        for shard, key, value in zip(*self._peers[owned].collect(mail), strict=True):
            self.mailboxes[shard].append(Message(partition=shard, offset=0, key=key, value=value))


def assert_counted(group, dst, adds):
    for model in group.models.values():
        [row] = fields(model, DST, [dst])
        assert row["counts"][HALF_LIVES - 1] == pytest.approx(adds, rel=1e-3)


@pytest.mark.parametrize(
    ("known", "successors"), [(False, None), (True, None), (True, [(0, 1), C]), (True, [(0, 1, 2)])]
)
@pytest.mark.parametrize("ts", [1.5, 30.0])
def test_times_order_the_adds_of_other_partitions_while_the_home_is_down(known, successors, ts):
    group = ReadingGroup(A, B, C)
    dst, first, src = map(group.id_in, (0, 1, 1), ("secret", "w", "u"))
    group.take(1, EdgeEvent(first, dst if known else "other", 1.0))
    group.settle()
    group.take(2, erasing("dst", dst, 2.0))
    group.commit(C)
    for _ in range(3):
        group.receive(B)
        group.take(1, EdgeEvent(src, dst, ts))
        group.commit(B)
    if successors:
        group.assign(*successors)
    group.settle()
    assert edges_to(group, dst) == ({src: 3} if ts > 2 else {})
    assert group.topics.mention(dst) == (ts > 2)


@pytest.mark.parametrize("commit", [False, True])
def test_an_add_to_the_next_generation_outlasts_the_news_and_counts_once(commit):
    group = ReadingGroup(A, B)
    dst, first, src = map(group.id_in, (0, 0, 1), "dwu")
    group.settle()  # as a new owner would read the news before any input
    group.take(0, erasing("dst", dst, 2.0), EdgeEvent(first, dst, 3.0))
    group.commit(A)
    group.follow(B)
    group.take(1, EdgeEvent(src, dst, 30.0))
    if commit:
        group.commit(B)
    group.settle()
    assert edges_to(group, dst) == {first: 1, src: 1}
    assert_counted(group, dst, 2)


@pytest.mark.parametrize("seed", range(40))
def test_each_add_since_the_last_erasure_counts_once_whichever_shards_have_the_news(seed):
    random, group = np.random.default_rng(seed), ReadingGroup(A, (1, 2))
    dst, partition = group.id_in(0, "d"), int(random.integers(3))
    group.settle()
    for n in range(20):
        if n == 0 or random.random() < 0.12:
            group.take(partition, erasing("dst", dst, float(n)))
            adds = 0
        group.take(partition, EdgeEvent(group.id_in(random.integers(3), f"u{n}-"), dst, float(n)))
        adds += 1
        if random.random() < 0.5:
            act_at_random(group, random, [0.2, 0.4, 0.4])
        if seed % 2 and random.random() < 0.08:
            group.assign(*ASSIGNMENTS[random.integers(len(ASSIGNMENTS))])
    group.settle()
    assert len(edges_to(group, dst)) == adds
    assert_counted(group, dst, adds)


@pytest.mark.parametrize("reader", range(3))
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("commit", [False, True])
@pytest.mark.parametrize("successors", [None, [(0, 1, 2)]])
def test_forwarded_adds_keep_their_side_of_an_erasure(reader, first, commit, successors):
    group = ReadingGroup(A, B, C) if reader == 0 else ReadingGroup((0, 1), C)
    dst, earlier, later = map(group.id_in, (0, 1, 1), "duv")
    adds = EdgeEvent(earlier, dst, 60.0), EdgeEvent(later, dst, 1.0)
    group.take(reader, adds[0], erasing("dst", dst, 2.0), adds[1])
    group.commit(group.owner_of(reader))
    if successors:
        group.assign(*successors)
    group.read(first)
    if commit:
        group.commit(group.owner_of(first))
    group.settle()
    assert edges_to(group, dst) == {later: 1}


def test_a_merge_keeps_an_add_that_follows_an_erasure_in_its_own_batch():
    group = ReadingGroup(A, B)
    dst, visitor, user = map(group.id_in, (0, 0, 1), "dvu")
    merge = EdgeEvent(user, visitor, 4.0, op="merge")
    group.take(0, erasing("dst", dst, 2.0), EdgeEvent(visitor, dst, 3.0), merge)
    group.settle()
    assert edges_to(group, dst) == {user: 1}


def test_a_lone_successor_s_remove_cancels_an_add_that_has_yet_to_come_back():
    group = ReadingGroup(A, B, C)
    dst, src = map(group.id_in, (0, 1), "du")
    group.take(2, erasing("dst", dst, 2.0), EdgeEvent(src, dst, 3.0))
    group.assign(whole := (0, 1, 2))
    inherited, group.mailboxes[0] = group.mailboxes[0], deque()
    group.read(1)
    group.commit(whole)
    cause, group.mailboxes[0] = group.mailboxes[0], inherited
    group.take(2, EdgeEvent(src, dst, 4.0, op="remove"))
    group.mailboxes[0] += cause
    group.settle()
    assert edges_to(group, dst) == {}


def test_an_erasure_without_a_record_takes_every_add_before_its_news():
    """As one that is pending in a state of format 2."""
    group = ReadingGroup(A, B)
    dst = group.id_in(0, "secret")
    group.models[A].apply([erasing("dst", dst)])
    group.take(1, EdgeEvent(group.id_in(1, "u"), dst, 30.0))
    group.settle()
    assert not group.topics.mention(dst)


@pytest.mark.parametrize("kind", ["removes", "merges", "undirected"])
@pytest.mark.parametrize("seed", range(20))
def test_one_partition_ends_as_on_a_lone_worker_whatever_its_times_and_mail(kind, seed):
    random, settings = np.random.default_rng(seed), {"undirected": kind == "undirected"}
    group = ReadingGroup(*ASSIGNMENTS[random.integers(4)], **settings)
    lone, partition = ReadingGroup((0, 1, 2), **settings), int(random.integers(3))
    dst = group.id_in(0, "secret")
    users, visitors = ([group.id_in(shard, one) for shard in range(3)] for one in "uv")
    ops = ["add", "erase", "dislike", {"merges": "merge"}.get(kind, "remove")]

    def ends(op):
        if op == "merge":
            return users[random.integers(3)], visitors[random.integers(3)]
        return "" if op == "erase" else (users + visitors)[random.integers(6)], dst

    for _ in range(10):
        batch = random.choice(ops, random.integers(1, 4), p=[0.55, 0.2, 0.05, 0.2]).tolist()
        fields = [(*ends(op), random.uniform(0, 60), 1.0, op) for op in batch]
        for each in (group, lone):
            each.take(partition, *(EdgeEvent(*one) for one in fields))
        act_at_random(group, random, [0.2, 0.4, 0.4])
        if random.random() < 0.15:
            group.assign(*ASSIGNMENTS[random.integers(len(ASSIGNMENTS))])
    group.settle()
    lone.settle()
    assert group.edges() == lone.edges()
    assert group.topics.mention(dst) <= lone.topics.mention(dst)
    assert not kept(group)
    assert_consistent(group)
