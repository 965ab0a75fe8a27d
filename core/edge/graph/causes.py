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


@dataclass(eq=False)
class Causes(Struct):
    """A lone worker has no copies, and leaves the array empty."""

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

    def drop(self, dst: Array) -> None:
        """Forget what was done to some dst since the last commit."""
        noted = self.take()
        kept = noted[~np.isin(noted["slot"], dst)]
        self.entries[: len(kept)], self.scalars["count"] = kept, len(kept)


def new_causes(nodes: Nodes) -> Causes:
    scalars = np.zeros(1, [("count", "i8"), ("in_group", "i8")])
    return Causes(scalars, nodes, np.zeros(0, CAUSE))


@inline_routine
def has_room(causes: Causes) -> bool:
    now = causes.scalars[0]
    return bool(now.count + MOST_PER_EVENT <= len(causes.entries) or not now.in_group)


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
