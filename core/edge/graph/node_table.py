"""The nodes, by slot. A slot's number has no bearing on what is learned."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.native.jit import inline_routine
from edgewake.core.native.structs import Array, Struct

SRC, DST = 0, 1
ROLES = ("src", "dst")

# The outer trees: src, the dst at home in an owned shard, and copies of all other dst.
HOME, FOREIGN = 1, 2

NODE = np.dtype(
    [
        ("trained", "i8"),  # edits of the row, by all workers
        ("dirty", "i4"),  # its place in the dirty list + 1, or 0
        ("chunk", "i4"),  # the number of the open chunk
        ("role", "u1"),
        ("order", "u1"),  # its outer tree
        ("alive", "?"),
        ("due", "?"),  # to be published at the next commit
        ("stored", "?"),  # has a record
        ("open", "u1"),  # edges in the open chunk
        ("unsaved", "?"),  # its record is out of date
        ("published", "?"),  # has a vector on the output topic
        ("tick", "i8"),  # the event count to which the row is aged
        ("stamp", "i8"),
        ("seen", "f8"),  # the time that expiry goes by
        ("ts", "f8"),  # of the latest event
        ("moved_tick", "i8"),  # the event count up to which `moved` accounts for decay
        ("swept_tick", "i8"),  # the event count at which a sweep last looked at it
        ("published_at", "f8"),  # by the worker's clock
        ("moved", "f4"),  # bounds the distance from the published vector
        ("generation", "u4"),  # new each time the id returns; 0 in an unconfirmed copy
        ("twin", "i4"),  # the live node with the same id in the other role, or -1
        ("shard", "i4"),
        ("holds", "i4"),  # stale chunks and unsaved records that still need the id
        ("is_tag", "?"),  # a dst that stands for a tag, and is never published
    ],
    align=True,
)


@dataclass(eq=False)
class Nodes(Struct):
    """For each slot, a NODE record and a float32 row. The scorer sets the row's width."""

    info: Array
    rows: Array
    widths: Array  # by role, the numbers of a row that are in use
    tags: Array  # by outer tree, how many of its nodes are tags


@inline_routine
def advance_tick(nodes: Nodes, slot: int, events: int) -> int:
    """Move a node's tick up to an event count. Return the events by which to age its row."""
    node = nodes.info[slot]
    elapsed: int = max(events - node.tick, 0)
    node.tick += elapsed
    return elapsed
