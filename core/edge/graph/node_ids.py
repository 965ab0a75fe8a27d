"""Nodes' ids, in a string table with a namespace for each role, and their home shards.

A slot outlives its node: the id stays until the node's tombstone is committed, and the slot until
`capacity` needs it.
"""

from edgewake.core.edge.graph.node_table import FOREIGN, HOME, SRC, Nodes
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.string_table import StringTable, find_in, intern
from edgewake.core.native.structs import Array

MAX_ID_BYTES = 512
TAG_MARK = 0xFF  # a tag's id is this byte, which UTF-8 never has, and then its text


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
