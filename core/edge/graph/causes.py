"""What events did to copies of dst, for the next commit to tell their homes."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.graph.nodes import FOREIGN, Nodes
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.structs import Array, Struct, resized

# The kinds of cause: an event used the dst; an edge to it was added, or disliked.
USED, ADDED, DISLIKED = range(3)
SCORER_KINDS = 8  # a scorer numbers its own from here

MOST_PER_EVENT = 16
NOWHERE = -1, -1  # the partition and offset of an event that has no place
VOID = 2  # the generation of a cause from before the news of an erasure. A dst's is odd
ALL_SENDERS = -1  # the shard of a cause that sums up a worker's events

# For an edge, `amount` is the event's weight and `other` its stamp. A scorer has its own uses.
CAUSE = np.dtype(
    [
        ("other", "i8"),
        ("ts", "f8"),
        ("offset", "i8"),
        ("partition", "i4"),
        ("amount", "f4"),
        ("slot", "i4"),
        ("generation", "u4"),
        ("src", "i4"),
        ("shard", "i4"),  # the home of its event
        ("kind", "u1"),
    ],
    align=True,
)


@dataclass(eq=False)
class Causes(Struct):
    """A lone worker has no copies. While `at_home` is set, edges to its own dst have causes."""

    scalars: Array
    nodes: Nodes
    entries: Array  # the `count` causes since the last commit

    def reserve(self) -> bool:
        """Make room for one more event. Say whether the array had to grow."""
        count = int(self.scalars["count"][0])
        if not self.scalars["in_group"][0] or count + MOST_PER_EVENT <= len(self.entries):
            return False
        self.entries = resized(self.entries, 2 * count + 1024, count)
        return True

    def take(self) -> Array:
        taken = self.entries[: self.scalars["count"][0]].copy()
        self.scalars["count"] = 0
        return taken

    def take_of(self, dst: Array) -> Array:
        noted = self.take()
        named = np.isin(noted["slot"], dst)
        kept, taken = noted[~named], np.asarray(noted[named])
        self.entries[: len(kept)], self.scalars["count"] = kept, len(kept)
        return taken

    def void(self, dst: Array, shard: int) -> None:
        """Have the homes of some dst refuse what a shard's events have done to them."""
        noted = self.entries[: self.scalars["count"][0]]
        noted["generation"][np.isin(noted["slot"], dst) & (noted["shard"] == shard)] = VOID


def new_causes(nodes: Nodes) -> Causes:
    scalars = np.zeros(1, [("count", "i8"), ("shard", "i4"), ("in_group", "?"), ("at_home", "?")])
    return Causes(scalars, nodes, np.zeros(0, CAUSE))


@inline_routine
def has_room(causes: Causes) -> bool:
    now = causes.scalars[0]
    return bool(now.count + MOST_PER_EVENT <= len(causes.entries) or not now.in_group)


@inline_routine
def notes_edges_to(causes: Causes, dst: int) -> bool:
    return bool(causes.nodes.info[dst].order == FOREIGN or causes.scalars[0].at_home)


@routine
def append(causes: Causes, dst: int, kind: int, amount: float, other: int) -> int:
    """Return the number of a new entry, which has no src or place."""
    now, node = causes.scalars[0], causes.nodes.info[dst]
    cause, now.count = causes.entries[now.count], now.count + 1
    cause.slot, cause.generation, cause.kind = dst, node.generation * (node.order == FOREIGN), kind
    cause.amount, cause.other, cause.src, cause.ts = amount, other, -1, 0.0
    cause.shard, (cause.partition, cause.offset) = now.shard, NOWHERE
    return int(now.count - 1)


@inline_routine
def note(causes: Causes, dst: int, kind: int, amount: float, other: int) -> None:
    """Note a scorer's cause, if the dst is a copy."""
    if causes.nodes.info[dst].order == FOREIGN:
        append(causes, dst, kind, amount, other)
