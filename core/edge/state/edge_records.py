"""The edge model's state records: their formats, and how to write them. See docs/state.md."""

from collections.abc import Sequence

import numpy as np

from edgewake.core.edge.graph.arrays import WINDOW, Graph
from edgewake.core.edge.graph.node_ids import names
from edgewake.core.edge.sampling.sampler import CHUNK_EDGES
from edgewake.core.edge.sampling.segment_trees import select
from edgewake.core.edge.state.digest import pool_keys
from edgewake.core.native.byte_strings import Spans, join
from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Records

# A key's first byte. The first five kinds are private, and the others shared.
SRC_KEY, CHUNK_KEY, COPY_KEY, WORKER_KEY, GRAVE_KEY = b"s", b"c", b"f", b"w", b"g"
DST_KEY, CLOCK_KEY, LEARNER_KEY = b"d", b"t", b"l"

_SEEN = [("tag", "<i8"), ("stamp", "<i8"), ("seen", "<f8"), ("ts", "<f8"), ("tick", "<i8")]
SRC_RECORD = np.dtype([*_SEEN, ("moved", "<f4"), ("chunk", "<i4"), ("paired", "?")])
DST_RECORD = np.dtype(
    [
        *_SEEN,
        ("moved", "<f4"),
        ("life", "<u4"),
        ("shown", "<i8"),
        ("trained", "<i8"),
        ("epoch", "<i8"),
    ]
)
COPY_OWNER = np.dtype([("shard", "<i4"), ("epoch", "<i8")])
COPY_RECORD = np.dtype([("tag", "<i8"), ("stamp", "<i8")])
CHUNK_RECORD = np.dtype([("epoch", "<i8"), ("edges", "u1")])
EDGE_RECORD = np.dtype(
    [
        ("stamp", "<i8"),
        ("seen", "<f8"),
        ("weight", "<f4"),
        ("count", "<u4"),
        ("src_leaf", "<i8"),
        ("dst_leaf", "<i8"),
        ("life", "<u4"),
        ("size", "<u2"),
    ]
)
CLOCK_RECORD = np.dtype([("events", "<i8"), ("time", "<f8")])
LEARNER_RECORD = np.dtype([("epoch", "<i8"), ("stamp", "<i8")])
WORKER_RECORD = np.dtype(
    [
        ("epoch", "<i8"),
        ("random", "<u8"),
        ("stamp", "<i8"),
        ("clock", "<f8"),
        ("budget", "<i8"),
        ("turn", "<i8"),
        ("window", [("ts", "<f8"), ("stamp", "<i8")], WINDOW),
    ]
)


def shard_key(kind: bytes, shard: int) -> bytes:
    return kind + shard.to_bytes(4, "little")


def put(records: Records, shards: Array, keys: list[bytes], values: Sequence[bytes] | None) -> None:
    """Add records, or with no `values` their deletions."""
    records.shards.extend(shards.tolist())
    records.keys.extend(keys)
    records.values.extend([None] * len(keys) if values is None else values)


def _keys(g: Graph, prefix: bytes, slots: Array, *middle: Spans) -> list[bytes]:
    prefixes = Spans.of_bytes([prefix]).take(np.zeros(len(slots), np.intp))
    return join(prefixes, *middle, names(g, slots)).to_bytes()


def filled(dtype: np.dtype[np.void], source: Array, **columns: Array | int) -> Array:
    """Make records of `dtype` from `columns`, and from the like-named fields of `source`."""
    result = np.empty(len(source), dtype)
    for name in dtype.names or ():
        result[name] = columns[name] if name in columns else source[name]
    return result


def read_rows(values: Spans, dtype: np.dtype[np.void], width: int) -> tuple[Array, Array, Spans]:
    """Split values into their leading record, the row after it, and the rest."""
    heads, rest = values.cut(dtype.itemsize)
    rows, rest = rest.cut(4 * width)
    return heads.to_array(dtype), rows.to_array("<f4").reshape(-1, width), rest


@routine
def _first_rank(g: Graph, src: int, chunk: int, closed: int) -> int:
    """Count a src's edges before a closed chunk. Its tree holds its chunks one after another."""
    low, high = 0, min(closed, CHUNK_EDGES * chunk)
    if high and g.edges[select(g.inner, src, high - 1) >> 1].chunk < chunk:
        return high  # as when no edge has left
    while low < high:
        middle = (low + high) // 2
        if g.edges[select(g.inner, src, middle) >> 1].chunk < chunk:
            low = middle + 1
        else:
            high = middle
    return low


@lean_kernel
def _list_chunks(g: Graph, slots: Array, chunks: Array, counts: Array, edges: Array) -> int:
    """List the edges of chunks, and count those of each."""
    listed = 0
    for i in range(len(slots)):
        src, node, live = slots[i], g.nodes[slots[i]], g.inner.trees[slots[i]].live
        is_open, closed = chunks[i] == node.chunk, live - node.open
        first = closed if is_open else _first_rank(g, src, chunks[i], closed)
        for rank in range(first, live if is_open else closed):
            edge = select(g.inner, src, rank) >> 1
            if not is_open and g.edges[edge].chunk != chunks[i]:
                break
            edges[listed] = edge
            listed += 1
            counts[i] += 1
    return listed


@lean_kernel
def _encode_edges(g: Graph, edges: Array, encoded: Array, id_starts: Array) -> None:
    inner = g.inner
    for i in range(len(edges)):
        ahead = edges[min(i + 16, len(edges) - 1)]
        prefetch(g.edges, ahead)
        prefetch(inner.places, 2 * ahead)
        ahead = edges[min(i + 8, len(edges) - 1)]
        prefetch(inner.sums, inner.trees[g.edges[ahead].dst].leaves + inner.places[2 * ahead + 1])
        e, out = g.edges[edges[i]], encoded[i]
        out.stamp, out.seen, out.weight, out.count = e.stamp, e.seen, e.weight, e.count
        out.src_leaf = inner.sums[inner.trees[e.src].leaves + inner.places[2 * edges[i]]]
        out.dst_leaf = inner.sums[inner.trees[e.dst].leaves + inner.places[2 * edges[i] + 1]]
        dst = g.nodes[e.dst]
        out.life, out.size, id_starts[i] = dst.life, dst.size, dst.text


def _chunk_parts(g: Graph, slots: Array, chunks: Array) -> tuple[list[Spans], Array]:
    """Encode chunks as their headers, edges and dst ids. Also count the edges of each."""
    counts, edges = np.zeros(len(slots), np.int64), np.empty(CHUNK_EDGES * len(slots), np.int32)
    edges = edges[: _list_chunks(g, slots, chunks, counts, edges)]
    encoded, id_starts = np.empty(len(edges), EDGE_RECORD), np.empty(len(edges), np.int64)
    _encode_edges(g, edges, encoded, id_starts)
    ids = join(Spans(g.text, id_starts, encoded["size"].astype(np.int64)))
    heads = filled(CHUNK_RECORD, counts, epoch=g.head["epoch"], edges=counts)
    bodies = Spans.packed(encoded, counts * EDGE_RECORD.itemsize)
    return [Spans.of_rows(heads), bodies, ids.grouped(counts)], counts


def _settle_stored(g: Graph, slots: Array, kept: Array) -> tuple[Array, Array]:
    """Split slots into those to write and those whose records must go."""
    gone = slots[g.nodes["stored"][slots] & ~kept]
    g.nodes["stored"][slots] = kept
    return slots[kept], gone


def write_src(g: Graph, slots: Array, records: Records) -> None:
    """Write each src with its open chunk."""
    slots, gone = _settle_stored(g, slots, g.nodes["alive"][slots])
    if len(gone):
        put(records, g.nodes["shard"][gone], _keys(g, SRC_KEY, gone), None)
    nodes = g.nodes.take(slots)
    heads = filled(SRC_RECORD, nodes, tag=g.inner.trees["tag"][slots], paired=nodes["twin"] >= 0)
    chunks, _ = _chunk_parts(g, slots, nodes["chunk"].copy())
    values = join(Spans.of_rows(heads), Spans.of_table(g.rows, slots), *chunks)
    put(records, nodes["shard"], _keys(g, SRC_KEY, slots), values.to_bytes())


def write_chunks(g: Graph, slots: Array, chunks: Array, records: Records) -> None:
    """Write closed chunks, and delete those that are empty or belong to a src that left."""
    parts, counts = _chunk_parts(g, slots, chunks)
    closed = (counts > 0) & (chunks < g.nodes["chunk"][slots])
    keys = _keys(g, CHUNK_KEY, slots, Spans.of_rows(chunks.astype("<i4")))
    values = zip(join(*parts).to_bytes(), closed.tolist(), strict=True)
    records.shards.extend(g.nodes["shard"][slots].tolist())
    records.keys.extend(keys)
    records.values.extend(value if kept else None for value, kept in values)


def write_dst(g: Graph, slots: Array, records: Records) -> None:
    """Write dst that are at home."""
    slots, gone = _settle_stored(g, slots, g.nodes["alive"][slots])
    if len(gone):
        put(records, g.nodes["shard"][gone], _keys(g, DST_KEY, gone), None)
    nodes = g.nodes.take(slots)
    heads = filled(DST_RECORD, nodes, tag=g.inner.trees["tag"][slots], epoch=g.head["epoch"])
    values = join(Spans.of_rows(heads), Spans.of_table(g.rows, slots))
    put(records, nodes["shard"], _keys(g, DST_KEY, slots), values.to_bytes())


def write_copies(g: Graph, slots: Array, shard: int, records: Records) -> None:
    """Write this worker's tag for each foreign dst that it has edges to."""
    prefix = COPY_KEY + np.array((shard, g.head["epoch"][0]), COPY_OWNER).tobytes()
    slots, gone = _settle_stored(g, slots, g.inner.trees["live"][slots] > 0)
    values = filled(COPY_RECORD, g.nodes.take(slots), tag=g.inner.trees["tag"][slots])
    put(records, np.full(len(gone), shard), _keys(g, prefix, gone), None)
    keys = _keys(g, prefix, slots)
    put(records, np.full(len(slots), shard), keys, Spans.of_rows(values).to_bytes())


def worker_value(g: Graph) -> bytes:
    return filled(WORKER_RECORD, g.head, window=g.window).tobytes() + pool_keys(g).tobytes()


def learner_value(g: Graph) -> bytes:
    return filled(LEARNER_RECORD, g.head).tobytes() + g.state.astype("<f8").tobytes()


def clock_value(g: Graph, shard: int) -> bytes:
    return filled(CLOCK_RECORD, g.shards[shard : shard + 1]).tobytes()


def read_clock(g: Graph, shard: int, value: bytes) -> int:
    """Take a shard's count of events and its time. Return how many events are new."""
    events, time = np.frombuffer(value, CLOCK_RECORD)[0].tolist()
    new = events - int(g.shards["events"][shard])
    g.shards["events"][shard], g.shards["time"][shard] = events, time
    g.head["events"] += new
    g.head["clock"] = max(g.head["clock"][0], time)
    return int(new)
