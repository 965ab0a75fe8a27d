"""The nodes, by slot, and their ids. A slot's number has no bearing on what is learned.

A slot outlives its node: the id stays until the node's tombstone is committed, and the slot until
`memory` needs it. The table of ids has a namespace for each role.
"""

from dataclasses import dataclass

import numpy as np

from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.string_table import StringTable, find_in, intern
from edgewake.core.native.structs import Array, Struct

SRC, DST = 0, 1
ROLES = ("src", "dst")

# The outer trees: src, the dst at home in an owned shard, and copies of all other dst.
HOME, FOREIGN = 1, 2

MAX_ID_BYTES = 512
MOST_TAGS = 8  # of a dst
TAG_MARK = 0xFF  # a tag's id is this byte, which UTF-8 never has, and then its text

NODE = np.dtype(
    [
        ("trained", "i8"),  # SGD steps on the row, by all workers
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
        ("dislikes", "?"),  # a src that may have some, which are then sought among its edges
        ("urgent", "?"),  # dirty, and not only by SGD steps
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


@inline_routine
def any_tags(nodes: Nodes) -> bool:
    return bool(nodes.tags[HOME] + nodes.tags[FOREIGN])


def forget(ids: StringTable, nodes: Nodes, slots: Array) -> None:
    """Wipe the ids of those slots whose nodes have left, once no record needs them."""
    slots = slots[~nodes.info["alive"][slots]]
    ids.erase(slots[(nodes.info["dirty"][slots] == 0) & (nodes.info["holds"][slots] == 0)])


@routine
def _murmur2(name: Array) -> int:
    """Hash as Kafka's Java partitioner does."""
    factor, low = 0x5BD1E995, 0xFFFFFFFF
    whole = len(name) & ~3
    state = 0x9747B28C ^ len(name)
    for start in range(0, len(name), 4):
        word = 0
        for i in range(min(4, len(name) - start)):
            word |= name[start + i] << (8 * i)
        if start < whole:
            word = word * factor & low
            state = (state * factor ^ (word ^ word >> 24) * factor) & low
        else:
            state = (state ^ word) * factor & low
    state = (state ^ state >> 13) * factor & low
    return (state ^ state >> 15) & 0x7FFFFFFF


@lean_kernel
def _write_homes(given: ByteStrings, shards: int, homes: Array) -> None:
    for i in range(len(homes)):
        homes[i] = _murmur2(given.data[given.starts[i] : given.starts[i] + given.sizes[i]]) % shards


def homes_of(given: ByteStrings, shards: int) -> Array:
    """Return the shard of each id."""
    _write_homes(given, shards, homes := np.empty(len(given.sizes), np.int64))
    return homes


@routine
def find_twin(ids: StringTable, nodes: Nodes, slot: int) -> int:
    """Return the live node that has the same id in the other role, or -1."""
    twin = find_in(ids, 1 - nodes.info[slot].role, slot)
    return twin if twin >= 0 and nodes.info[twin].alive else -1


@lean_kernel
def assign_slots(
    ids: StringTable, nodes: Nodes, shards: Array, role: int, given: ByteStrings, slots: Array
) -> None:
    """Write the slots of ids. An unknown id gets a slot that is not alive, and "" gets -1."""
    for i in range(len(slots)):
        name = given.data[given.starts[i] : given.starts[i] + given.sizes[i]]
        slots[i], is_new = intern(ids, role, name)
        if is_new:
            node = nodes.info[slots[i]]
            node.role, node.twin, node.shard = role, -1, _murmur2(name) % len(shards)
            node.order = SRC if role == SRC else HOME if shards[node.shard].owned else FOREIGN
            node.is_tag = name[0] == TAG_MARK
