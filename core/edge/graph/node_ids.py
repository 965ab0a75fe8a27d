"""From ids to slots and back.

A slot outlives its node: the id stays until the node's tombstone is out and `room` needs the slot.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from edgewake.core.edge.graph.arrays import FOREIGN, HOME, SRC, Graph
from edgewake.core.native.byte_strings import Spans
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.rng import scramble
from edgewake.core.native.structs import Array

MAX_ID_BYTES = 512

Ids = Iterable[str | int]


def encode(ids: Ids) -> Spans:
    """Turn ids into UTF-8. An integer stands for its digits."""
    if isinstance(ids, str | bytes):
        raise ValueError("expected a sequence of ids, not one string")
    texts: list[Any] = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
    try:
        joined = "".join(texts)
    except TypeError:
        for kind in set(map(type, texts)):
            if kind is bool or not issubclass(kind, str | Integral):
                raise ValueError(f"an id is a string or an integer, not {kind.__name__}") from None
        texts = list(map(str, texts))
        joined = "".join(texts)
    if not joined.isascii():
        return Spans.of_bytes([text.encode() for text in texts])
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    return Spans.packed(np.frombuffer(bytearray(joined, "ascii"), np.uint8), sizes)


def names(g: Graph, slots: Array) -> Spans:
    """Return the ids of slots."""
    return Spans(g.text, g.nodes["text"][slots], g.nodes["size"][slots].astype(np.int64))


def forget(g: Graph, slots: Array) -> None:
    """Wipe the ids of those slots whose nodes have left, once no record needs them."""
    slots = slots[~g.nodes["alive"][slots]]
    slots = slots[(g.nodes["dirty"][slots] == 0) & (g.nodes["holds"][slots] == 0)]
    names(g, slots).erase()
    g.nodes["size"][slots] = g.nodes["key"][slots] = 0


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
def _key(name: Array) -> int:
    state = np.uint64(0xCBF29CE484222325)  # FNV-1a
    for i in range(len(name)):
        state = (state ^ np.uint64(name[i])) * np.uint64(0x100000001B3)
    return scramble(state)


@routine
def _probe(g: Graph, role: int, key: int, name: Array) -> int:
    """Return the place in the table that holds an id, or the empty one where it belongs."""
    mask = len(g.node_table) - 1
    place = key & mask
    while g.node_table[place]:
        node = g.nodes[g.node_table[place] - 1]
        if node.key == key and node.role == role and node.size == len(name):
            same = 0
            while same < len(name) and g.text[node.text + same] == name[same]:
                same += 1
            if same == len(name):
                break
        place = (place + 1) & mask
    return place


@routine
def find_twin(g: Graph, slot: int) -> int:
    """Return the live node that has the same id in the other role, or -1."""
    node = g.nodes[slot]
    name = g.text[node.text : node.text + node.size]
    twin: int = g.node_table[_probe(g, 1 - node.role, node.key, name)] - 1
    return twin if twin >= 0 and g.nodes[twin].alive else -1


@routine
def _admit(g: Graph, role: int, key: int, name: Array) -> int:
    head = g.head[0]
    head.free -= 1
    slot: int = g.free[head.free]
    node = g.nodes[slot]
    node.key, node.role, node.text, node.size, node.twin = key, role, head.text, len(name), -1
    node.shard = _murmur2(name) % len(g.shards)
    node.order = SRC if role == SRC else HOME if g.shards[node.shard].owned else FOREIGN
    for i in range(len(name)):
        g.text[head.text + i] = name[i]
    head.text += len(name)
    return slot


@lean_kernel
def look_up(g: Graph, role: int, ids: Spans, admit: bool, slots: Array) -> None:
    """Find the slots of ids. An unknown one gets -1, or with `admit` a slot that is not alive."""
    for i in range(len(slots)):
        name = ids.data[ids.starts[i] : ids.starts[i] + ids.sizes[i]]
        key = _key(name)
        place = _probe(g, role, key, name)
        if admit and len(name) and not g.node_table[place]:
            g.node_table[place] = _admit(g, role, key, name) + 1
        slots[i] = g.node_table[place] - 1


def find(g: Graph, role: int, ids: Spans) -> Array:
    """Return the slots of ids, and -1 for those that have none."""
    slots = np.empty(len(ids.sizes), np.int32)
    look_up(g, role, ids, False, slots)
    return slots


@lean_kernel
def index_nodes(g: Graph) -> None:
    """Fill an empty table."""
    mask = len(g.node_table) - 1
    for slot in range(len(g.nodes)):
        if g.nodes[slot].size:
            place = g.nodes[slot].key & mask
            while g.node_table[place]:
                place = (place + 1) & mask
            g.node_table[place] = slot + 1
