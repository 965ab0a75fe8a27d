"""Sets up events on a dst that has just left its home."""

from functools import partial

from edgewake.core.edge.records.formats import RECENT_KEY
from tests.core.edge.edge_streams import stream_of
from tests.core.edge.replication.memory_group import A, B, C

ASSIGNMENTS = [(A, B, C), (A, (1, 2)), ((0, 1), C), ((0, 2), B), ((0, 1, 2),)]


def expire_at_home(group):
    """Return a src of B's, and a dst that has left A though B has yet to hear of that.

    Nor has B followed the last row of that dst.
    """
    src, dst = group.id_in(1, "reader"), group.id_in(0, "old")
    group.apply(stream_of([src], [dst]))
    group.settle()
    group.apply(stream_of([group.id_in(0, "last")], [dst]))
    group.commit(A)
    others = [group.id_in(0, f"v{n}-") for n in range(40)]
    group.apply(stream_of(others, [group.id_in(0, "new")] * 40, ts=1000.0))
    group.commit(A)
    assert ("dst", dst) not in group.topics.output
    return src, dst


def send(group, *events):
    for op, src, dst in events:
        group.apply(stream_of([src], [dst], 1001.0, op))


def edges_to(group, dst):
    return {src: adds for (src, one), adds in group.edges().items() if one == dst}


def kept(group):
    return sum(key.startswith(RECENT_KEY) for _, key in group.topics.private)


def act_at_random(group, random, shares):
    """Let the owners of the first three shards take some steps, each with its share of them."""
    for _ in range(random.integers(6)):
        follow = partial(group.follow, most=random.integers(1, 8))
        act = random.choice(5, p=[0.35, 0.35, 0.2, 0.05, 0.05])
        shard = random.choice(3, p=shares)
        if act:
            [group.commit, follow, group.restart, group.rewrite][act - 1](group.owner_of(shard))
        else:
            group.read(shard)


def rebalance_at_random(group, random, *others):
    if random.random() < 0.15:
        group.assign(*ASSIGNMENTS[random.integers(len(ASSIGNMENTS))], *others)
        for shard in random.permutation(3):  # which a new owner does before it takes input
            group.read(shard)
