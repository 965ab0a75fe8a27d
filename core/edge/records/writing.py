"""Encodes the model: as records, and as a digest. Neither depends on where things lie in memory."""

import hashlib
from collections.abc import Iterator

import numpy as np

from edgewake.core.edge.graph.nodes import DST, HOME, SRC
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.records import formats as records
from edgewake.core.edge.records.formats import filled
from edgewake.core.edge.sampling.sampler import CHUNK_EDGES
from edgewake.core.edge.sampling.segment_trees import items_of, leaves_of, select
from edgewake.core.native.byte_strings import ByteStrings, blocks, join
from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.structs import Array
from edgewake.core.protocol import OWED
from edgewake.core.records import RecordColumns


def _repeated(string: bytes, count: int) -> ByteStrings:
    return ByteStrings.of_bytes([string]).take(np.zeros(count, np.intp))


def _keys(g: Graph, prefix: bytes, slots: Array, *middle: ByteStrings) -> ByteStrings:
    return join(_repeated(prefix, len(slots)), *middle, g.ids.of(slots))


def _layout(g: Graph) -> bytes:
    return bytes([g.scorer.scalars["layout"][0]])


def _rows(g: Graph, role: int, slots: Array) -> tuple[ByteStrings, ByteStrings]:
    """Return the version of each node's layout, and its row."""
    rows, _ = ByteStrings.of_table(g.nodes.rows, slots).cut(4 * g.nodes.widths[role])
    return _repeated(_layout(g), len(slots)), rows


@routine
def _first_rank(g: Graph, src: int, chunk: int, closed: int) -> int:
    """Count a src's edges before a closed chunk. Its tree holds its chunks one after another."""
    low, high = 0, min(closed, CHUNK_EDGES * chunk)
    if high and g.edges.log[select(g.inner, src, high - 1) >> 1].chunk < chunk:
        return high  # as when no edge has left
    while low < high:
        middle = (low + high) // 2
        if g.edges.log[select(g.inner, src, middle) >> 1].chunk < chunk:
            low = middle + 1
        else:
            high = middle
    return low


@lean_kernel
def _list_chunks(g: Graph, slots: Array, chunks: Array, counts: Array, edges: Array) -> int:
    """List the edges of chunks, and count those of each."""
    listed = 0
    for i in range(len(slots)):
        src, node, live = slots[i], g.nodes.info[slots[i]], g.inner.trees[slots[i]].live
        is_open, closed = chunks[i] == node.chunk, live - node.open
        first = closed if is_open else _first_rank(g, src, chunks[i], closed)
        for rank in range(first, live if is_open else closed):
            edge = select(g.inner, src, rank) >> 1
            if not is_open and g.edges.log[edge].chunk != chunks[i]:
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
        prefetch(g.edges.log, ahead)
        prefetch(inner.places, 2 * ahead)
        ahead = edges[min(i + 8, len(edges) - 1)]
        prefetch(
            inner.sums, inner.trees[g.edges.log[ahead].dst].leaves + inner.places[2 * ahead + 1]
        )
        prefetch(g.ids.entries, g.edges.log[ahead].dst)
        e, out = g.edges.log[edges[i]], encoded[i]
        out.stamp, out.seen, out.weight, out.count = e.stamp, e.seen, e.weight, e.count
        out.src_leaf = inner.sums[inner.trees[e.src].leaves + inner.places[2 * edges[i]]]
        out.dst_leaf = inner.sums[inner.trees[e.dst].leaves + inner.places[2 * edges[i] + 1]]
        name = g.ids.entries[e.dst]
        out.generation, out.size, id_starts[i] = (
            g.nodes.info[e.dst].generation,
            name.size,
            name.start,
        )


def _chunk_parts(g: Graph, slots: Array, chunks: Array) -> tuple[list[ByteStrings], Array]:
    """Encode chunks as their headers, edges and dst ids. Also count the edges of each."""
    counts, edges = np.zeros(len(slots), np.int64), np.empty(CHUNK_EDGES * len(slots), np.int32)
    edges = edges[: _list_chunks(g, slots, chunks, counts, edges)]
    encoded, id_starts = np.empty(len(edges), records.EDGE_RECORD), np.empty(len(edges), np.int64)
    _encode_edges(g, edges, encoded, id_starts)
    ids = join(ByteStrings(g.ids.text, id_starts, encoded["size"].astype(np.int64)))
    headers = filled(records.CHUNK_RECORD, counts, epoch=g.settings["epoch"], edges=counts)
    bodies = ByteStrings.packed(encoded, counts * records.EDGE_RECORD.itemsize)
    return [ByteStrings.of_rows(headers), bodies, ids.grouped(counts)], counts


def deletions(g: Graph, prefix: bytes, slots: Array, shards: Array) -> RecordColumns:
    return RecordColumns.deleting(shards, _keys(g, prefix, slots))


def _nodes(g: Graph, slots: Array) -> Array:
    """Steps that wait for a full commit have moved a row by a distance that is not yet known."""
    nodes = g.nodes.info.take(slots)
    nodes["moved"][nodes["dirty"] > 0] = OWED
    return nodes


def src_records(g: Graph, slots: Array) -> RecordColumns:
    """Write each src with its open chunk."""
    nodes = _nodes(g, slots)
    flags = records.FORMAT_FLAG | records.PAIRED_FLAG * (nodes["twin"] >= 0)
    headers = filled(records.SRC_RECORD, nodes, tag=g.inner.trees["tag"][slots], flags=flags)
    chunks, _ = _chunk_parts(g, slots, nodes["chunk"].copy())
    values = join(ByteStrings.of_rows(headers), *_rows(g, SRC, slots), *chunks)
    return RecordColumns(nodes["shard"], _keys(g, records.SRC_KEY, slots), values)


def chunk_records(g: Graph, slots: Array, chunks: Array) -> RecordColumns:
    """Write closed chunks, and delete those that are empty or belong to a src that left."""
    parts, counts = _chunk_parts(g, slots, chunks)
    closed = (counts > 0) & (chunks < g.nodes.info["chunk"][slots])
    keys = _keys(g, records.CHUNK_KEY, slots, ByteStrings.of_rows(chunks.astype("<i4")))
    values = join(*parts)
    values = values._replace(sizes=values.sizes * closed)
    return RecordColumns(g.nodes.info["shard"][slots], keys, values)


def closed_chunks(g: Graph, slots: Array) -> tuple[Array, Array]:
    """List the closed chunks of src that hold edges, as the src and number of each."""
    trees = g.inner.trees.take(slots)
    used = trees["used"].astype(np.int64)
    leaves = np.arange(used.sum()) + np.repeat(trees["leaves"] - (np.cumsum(used) - used), used)
    items = g.inner.marks[leaves] - 1
    edges = g.edges.log.take(items[items >= 0] >> 1)
    src, chunks = edges["src"], edges["chunk"]
    first = (np.diff(src, prepend=-1) != 0) | (np.diff(chunks, prepend=-1) != 0)
    src, chunks = src[first], chunks[first]
    closed = chunks < g.nodes.info["chunk"][src]
    return src[closed], chunks[closed]


def dst_records(g: Graph, slots: Array) -> RecordColumns:
    """Write dst that are at home."""
    nodes = _nodes(g, slots)
    headers = filled(
        records.DST_RECORD, nodes, tag=g.inner.trees["tag"][slots], epoch=g.settings["epoch"]
    )
    values = join(ByteStrings.of_rows(headers), *_rows(g, DST, slots))
    return RecordColumns(nodes["shard"], _keys(g, records.DST_KEY, slots), values)


def copy_prefix(g: Graph, shard: int) -> bytes:
    return (
        records.COPY_KEY + np.array((shard, g.settings["epoch"][0]), records.COPY_OWNER).tobytes()
    )


def copy_records(g: Graph, slots: Array, shard: int) -> RecordColumns:
    """Write this worker's tag for foreign dst."""
    values = filled(records.COPY_RECORD, g.nodes.info.take(slots), tag=g.inner.trees["tag"][slots])
    keys = _keys(g, copy_prefix(g, shard), slots)
    return RecordColumns(np.full(len(slots), shard), keys, ByteStrings.of_rows(values))


def recent_records(g: Graph) -> Iterator[RecordColumns]:
    """Write the entries of `recent` that are new, and delete those that were dropped."""
    new, dropped = g.recent.take_unstored()
    if len(new):
        values = ByteStrings.of_rows(filled(records.RECENT_RECORD, new))
        yield RecordColumns(new["shard"], _recent_keys(new), values)
    if len(dropped):
        yield RecordColumns.deleting(dropped["shard"], _recent_keys(dropped))


def _recent_keys(entries: Array) -> ByteStrings:
    names = ByteStrings.of_rows(filled(records.RECENT_NAME, entries))
    return join(_repeated(records.RECENT_KEY, len(entries)), names)


def worker_value(g: Graph) -> bytes:
    header = filled(
        records.WORKER_RECORD,
        g.clock.scalars,
        epoch=g.settings["epoch"],
        random=g.rng.state,
        clock=g.clock.scalars["time"],
        budget=g.budget.scalars["left"],
        window=filled(records.TURN_RECORD, g.clock.window),
    )
    return header.tobytes() + _pool_keys(g).tobytes()


def scorer_value(g: Graph) -> bytes:
    header = filled(records.SCORER_RECORD, g.clock.scalars, epoch=g.settings["epoch"])
    return header.tobytes() + _layout(g) + g.scorer.state.astype("<f8").tobytes()


def clock_value(g: Graph, shard: int) -> bytes:
    return filled(records.CLOCK_RECORD, g.clock.shards[shard : shard + 1]).tobytes()


def last_ts(g: Graph) -> float | None:
    times = g.nodes.info["ts"][g.nodes.info["alive"]]
    return float(times.max()) if len(times) else None


def whole_state(g: Graph) -> Iterator[RecordColumns]:
    """Yield the records as those of one shard, and change nothing."""
    return (part._replace(shards=np.zeros_like(part.shards)) for part in _parts(g))


def _parts(g: Graph) -> Iterator[RecordColumns]:
    alive = np.flatnonzero(g.nodes.info["alive"])
    roles = g.nodes.info["role"][alive]
    for slots in blocks(alive[roles == DST]):
        yield dst_records(g, slots)
    for slots in blocks(alive[roles == SRC]):
        yield src_records(g, slots)
        src, chunks = closed_chunks(g, slots)
        for some, numbers in zip(blocks(src), blocks(chunks), strict=True):
            yield chunk_records(g, some, numbers)
    shards = g.clock.shards
    latest = shards[[shards["clock"].argmax()]]
    clock = filled(
        records.CLOCK_RECORD, latest, events=shards["events"].sum(), time=shards["time"].max()
    )
    singles = {records.CLOCK_KEY: clock.tobytes(), records.WORKER_KEY: worker_value(g)}
    if len(g.scorer.state):
        singles[records.SCORER_KEY] = scorer_value(g)
    keys = [records.shard_key(kind, 0) for kind in singles]
    yield RecordColumns.of([0] * len(keys), keys, list(singles.values()))


def live_edges(g: Graph) -> Array:
    """List the edges, the longest idle first."""
    return np.flatnonzero(g.edges.log["src"][: g.edges.scalars["logged"][0]] >= 0)


def _pool_keys(g: Graph) -> Array:
    """Name the pool's entries by the hashes of their ids, with -1 for an empty one."""
    keys = np.full(len(g.scorer.pool), -1, "<i8")
    keys[g.scorer.pool >= 0] = g.ids.entries["hash"][g.scorer.pool[g.scorer.pool >= 0]]
    return keys


def _digested(g: Graph) -> Iterator[Array]:
    yield g.rng.state
    yield from (g.clock.scalars[name] for name in ("events", "time", "turn"))
    yield filled(np.dtype([("ts", "<f8"), ("stamp", "<i8")]), g.clock.window)
    yield from (g.scorer.state, _pool_keys(g), g.outer.trees["live"][: HOME + 1])
    for order in (SRC, HOME):
        for slots in blocks(items_of(g.outer, order)):
            yield from (join(g.ids.of(slots)).data, g.nodes.rows[slots])
            yield g.ids.entries["size"][slots].astype(np.uint16)
            yield from (g.nodes.info[name][slots] for name in ("stamp", "seen", "ts", "tick"))
    for edges in blocks(live_edges(g)):
        yield from (g.edges.log[name][edges] for name in ("weight", "count", "stamp", "seen"))
        for side, end in enumerate(("src", "dst")):
            slots = g.edges.log[end][edges]
            yield g.ids.entries["hash"][slots]
            yield leaves_of(g.inner, slots, 2 * edges + side) + g.inner.trees["tag"][slots]


def digest(g: Graph) -> str:
    """Hash owned nodes, edges, sampling weights, clocks, and the scorer's and random state."""
    state = hashlib.sha256()
    for part in _digested(g):
        state.update(part.tobytes())
    return state.hexdigest()
