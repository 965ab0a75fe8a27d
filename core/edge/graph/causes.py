"""What events did to copies of dst, for the next commit to tell their homes."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.graph.nodes import FOREIGN, Nodes
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.rng import scramble_pair
from edgewake.core.native.structs import Array, Struct, resized

# The kinds of cause: an event used the dst; an edge to it was added, or disliked.
USED, ADDED, DISLIKED = range(3)
SCORER_KINDS = 8  # a scorer numbers its own from here

MOST_PER_EVENT = 16
REMOVALS = 1 << 14  # far more than a worker applies while a message goes to a home and back

# For an edge, `amount` is the event's weight and `other` its stamp. A scorer has its own uses.
CAUSE = np.dtype(
    [
        ("other", "i8"),
        ("ts", "f8"),
        ("amount", "f4"),
        ("slot", "i4"),
        ("generation", "u4"),
        ("src", "i4"),
        ("kind", "u1"),
    ],
    align=True,
)
_REMOVAL = np.dtype([("pair", "i8"), ("stamp", "i8"), ("shard", "i8")])


@dataclass(eq=False)
class Causes(Struct):
    """A lone worker has no copies, and leaves both arrays empty."""

    scalars: Array
    nodes: Nodes
    entries: Array  # the `count` causes since the last commit
    removals: Array  # a ring of the latest removals of edges to copies, of `removed` in all

    def reserve(self) -> bool:
        """Make room for one more event. Say whether the array had to grow."""
        count = int(self.scalars["count"][0])
        if not len(self.removals) or count + MOST_PER_EVENT <= len(self.entries):
            return False
        self.entries = resized(self.entries, 2 * count + 1024, count)
        return True

    def take(self) -> Array:
        taken = self.entries[: self.scalars["count"][0]].copy()
        self.scalars["count"] = 0
        return taken

    def drop(self, dst: Array) -> None:
        """Forget what was done to some dst since the last commit."""
        noted = self.take()
        kept = noted[~np.isin(noted["slot"], dst)]
        self.entries[: len(kept)], self.scalars["count"] = kept, len(kept)

    def join_group(self) -> None:
        self.removals = np.zeros(REMOVALS, _REMOVAL)

    def take_removals(self) -> Array:
        """Return those that no record holds yet: of each pair, the last."""
        _, removed, stored = self.scalars.item()
        self.scalars["stored"] = removed
        newest_first = np.arange(removed - 1, max(stored, removed - REMOVALS) - 1, -1) % REMOVALS
        _, last = np.unique(self.removals["pair"][newest_first], return_index=True)
        return self.removals.take(newest_first[last])

    def load_removals(self, pairs: Array, stamps: Array) -> None:
        """Keep the latest. Even a lone worker may find adds that came back to its predecessors."""
        loaded = np.zeros(REMOVALS + len(pairs), _REMOVAL)
        loaded[: len(self.removals)] = self.removals
        loaded["pair"][REMOVALS:], loaded["stamp"][REMOVALS:] = pairs, stamps
        self.removals = loaded[np.argsort(loaded["stamp"])[-REMOVALS:]]


def new_causes(nodes: Nodes) -> Causes:
    scalars = np.zeros(1, [("count", "i8"), ("removed", "i8"), ("stored", "i8")])
    return Causes(scalars, nodes, np.zeros(0, CAUSE), np.zeros(0, _REMOVAL))


@inline_routine
def has_room(causes: Causes) -> bool:
    count = causes.scalars[0].count
    return bool(count + MOST_PER_EVENT <= len(causes.entries) or not len(causes.removals))


@routine
def note_edge(
    causes: Causes, dst: int, kind: int, amount: float, other: int, src: int, ts: float
) -> None:
    now, node = causes.scalars[0], causes.nodes.info[dst]
    cause, now.count = causes.entries[now.count], now.count + 1
    cause.slot, cause.generation, cause.kind = dst, node.generation, kind
    cause.amount, cause.other, cause.src, cause.ts = amount, other, src, ts


@inline_routine
def note(causes: Causes, dst: int, kind: int, amount: float, other: int) -> None:
    """Note a scorer's cause, if the dst is a copy."""
    if causes.nodes.info[dst].order == FOREIGN:
        note_edge(causes, dst, kind, amount, other, -1, 0.0)


@routine
def note_removal(causes: Causes, shard: int, src_key: int, dst_key: int, stamp: int) -> None:
    """The keys are the hashes of the ids, and `shard` is the src's home."""
    now = causes.scalars[0]
    removal, now.removed = causes.removals[now.removed % REMOVALS], now.removed + 1
    removal.pair, removal.stamp, removal.shard = scramble_pair(src_key, dst_key), stamp, shard


@routine
def was_removed(causes: Causes, src_key: int, dst_key: int, since: int) -> bool:
    pair, found = scramble_pair(src_key, dst_key), False
    for i in range(len(causes.removals)):
        found |= (causes.removals[i].pair == pair) & (causes.removals[i].stamp > since)
    return found
