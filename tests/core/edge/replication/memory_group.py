"""A consumer group in memory: models that exchange messages and rows, in any interleaving."""

from collections import deque
from functools import partial
from itertools import compress, count

import numpy as np
from confluent_kafka import murmur2

from edgewake.core.edge.replication.messages import CAUSES, REFUSALS, REMOVALS, STEPS
from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.protocol import ALL, Ownership
from edgewake.core.records import RecordColumns
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.events import nodes_of
from tests.core.edge.edge_streams import MERGE, edges_of, vectors_of
from tests.core.invariants import DRIFT, MAX_VALUE, Commit, Topics, assert_published

A, B, C, D = FOUR = (0,), (1,), (2,), (3,)
ASSIGNMENTS = [FOUR, ((0, 1, 2, 3),), ((0, 1), (2, 3)), ((0, 3), (1,), (2,))]


class Group:
    def __init__(self, *assignment, **settings):
        self.shards, self.settings = sum(map(len, assignment)), settings
        self.topics, self.epoch, self.models = Topics(), 0, {}
        self.mailboxes = [deque() for _ in range(self.shards)]
        self.unfollowed, self._offsets = {}, count()
        self.assign(*assignment)

    def assign(self, *assignment):
        """Move shards, as a rebalance does: workers commit, and leave their mailboxes unread."""
        for owned in self.models:
            self.commit(owned)
        self.epoch += 1
        self.models, self.unfollowed = {}, {}
        for owned in assignment:
            self._load(owned, self.epoch)

    def restart(self, owned, full=True):
        """A crash may come after a commit that is not `full`."""
        self.commit(owned, full)
        self._load(owned, self.epoch)

    def _load(self, owned, epoch):
        model = WorkerEdgeModel(Ownership(self.shards, owned, epoch), drift=DRIFT, **self.settings)
        model.erasures.topic = "input", "id"
        self.models[owned] = self.topics.restore(model, owned)
        self.unfollowed[owned] = [[] for _ in range(self.shards)]

    def home(self, name):
        return murmur2(name.encode(), self.shards)

    def id_in(self, shard, prefix):
        return next(f"{prefix}{i}" for i in range(1000) if self.home(f"{prefix}{i}") == shard)

    def apply(self, stream):
        ends = zip(stream.src, stream.dst, stream.op, strict=True)
        homes = [self.home(dst if op == MERGE else src or dst) for src, dst, op in ends]
        events = [*map(self._placed, stream.events())]
        for owned, model in self.models.items():
            model.apply([*compress(events, np.isin(homes, owned))])

    def _placed(self, event):
        """Add what a worker does as it reads an input of one partition."""
        offset = next(self._offsets)
        if event.op == "erase":
            node = node_hash(*nodes_of(event)[0])
            event.erasure = Erasure(node, "input", "id", {0: offset}, event.ts, 0)
        event.place = 0, offset
        return event

    def commit(self, owned, full=True):
        changes = self.topics.commit(self.models[owned], full=full)
        assert {*changes.private.shards, *changes.shared.shards} <= set(owned)
        for each in changes.vectors:
            assert {self.home(name) for name in each.ids + each.gone} <= set(owned)
        self._post(owned, changes.mail)
        for other, logs in self.unfollowed.items():
            for shard, key, value in zip(*changes.shared, strict=True):
                if other != owned:
                    logs[shard].append((shard, key, value))
        return changes

    def _post(self, owned, mail):
        for shard, one in mail:
            assert shard not in owned or one[1] not in (CAUSES, STEPS, REMOVALS, REFUSALS)
            assert len(one) < MAX_VALUE
            self.mailboxes[shard].append(one)

    def rewrite(self, owned):
        """Replace a worker's private records by a full checkpoint."""
        self.commit(owned)
        topics, model = self.topics, self.models[owned]
        topics.private = {key: one for key, one in topics.private.items() if key[0] not in owned}
        for saved in (model.rewrite()(ALL), model.save_records(ALL)):
            topics.store(Commit.of(saved))

    def receive(self, owned):
        for shard in owned:
            self.read(shard)

    def read(self, shard):
        """Read one mailbox, and none of its owner's others."""
        while self.mailboxes[shard]:
            self.models[self.owner_of(shard)].replica.receive(
                shard, self.mailboxes[shard].popleft()
            )

    def owner_of(self, shard):
        return next(owned for owned in self.models if shard in owned)

    def follow(self, owned, most=None):
        for log in self.unfollowed[owned]:
            if log:
                self.models[owned].replica.follow(*RecordColumns.of_rows(log[:most]))
                del log[:most]

    def exchange(self):
        for act in (self.commit, self.receive, self.follow):
            for owned in self.models:
                act(owned)

    def settle(self, most=20):
        for _ in range(most):
            self.exchange()
            if not any(model.unsettled() for model in self.models.values()):
                return
        raise AssertionError("the group never goes quiet")

    def edges(self):
        models = self.models.values()
        return {edge: adds for model in models for edge, adds in edges_of(model).items()}

    def vectors(self):
        """Return each node's vector at its home."""
        return {
            (role, name): vector
            for owned, model in self.models.items()
            for (role, name), vector in vectors_of(model).items()
            if self.home(name) in owned
        }


def assert_consistent(group):
    """Check that a quiet group agrees on the dst, has published them, and restores as it is.

    That is less the steps on a src that were too small to be published.
    """
    vectors = group.vectors()
    assert_published(group.topics.output, vectors)
    at_home = {key: vector for key, vector in vectors.items() if key[0] == "dst"}
    for owned, model in list(group.models.items()):
        copies = {key: row for key, row in vectors_of(model).items() if key[0] == "dst"}
        np.testing.assert_equal(copies, at_home)
        group.restart(owned)
        restored = group.models[owned]
        assert list(edges_of(restored).items()) == list(edges_of(model).items())
        assert restored.ids("src") == model.ids("src")
        group.restart(owned)
        assert group.models[owned].digest() == restored.digest()
    np.testing.assert_equal(
        {key: vector for key, vector in group.vectors().items() if key[0] == "dst"}, at_home
    )
    assert_published(group.topics.output, group.vectors())


def disturb(group, stream, seed):
    """Feed a stream while workers commit, read, restart and trade shards at random."""
    random = np.random.default_rng(seed)
    for start in range(0, len(stream.op), 50):
        group.apply(stream.take(slice(start, start + 50)))
        for _ in range(5):
            owned = list(group.models)[random.integers(len(group.models))]
            acts = [group.commit, group.receive, group.follow, group.restart]
            acts += [partial(act, full=False) for act in (group.commit, group.restart)]
            acts[random.choice(6, p=[0.1, 0.3, 0.3, 0.02, 0.25, 0.03])](owned)
        if random.random() < 0.1:
            group.assign(*ASSIGNMENTS[random.integers(len(ASSIGNMENTS))])
    group.settle()
