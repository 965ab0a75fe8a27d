"""Checks events, gives slots to their ids, and runs them through the kernel."""

import numpy as np

from edgewake.core.edge import capacity
from edgewake.core.edge.graph.node_ids import MAX_ID_BYTES
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.training import ADD, ERASE_DST, ERASE_SRC, REMOVE, Events, apply_events
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array
from edgewake.core.protocol import BeforeKernel

_BATCH = 8192  # events whose ids get their slots at once


def check_lengths(src: ByteStrings, dst: ByteStrings, *columns: Array) -> None:
    if any(column.shape != src.sizes.shape for column in (dst.sizes, *columns)):
        raise ValueError("src, dst, ts and weight must be sequences of one length")


def _check(src: ByteStrings, dst: ByteStrings, ts: Array, weight: Array, op: Array) -> None:
    check_lengths(src, dst, ts, weight, op)
    if (op > ERASE_DST).any():
        raise ValueError(f"op must be from {ADD} to {ERASE_DST}")
    sizes = np.concatenate((src.sizes[op != ERASE_DST], dst.sizes[op != ERASE_SRC]))
    if ((sizes == 0) | (sizes > MAX_ID_BYTES)).any():
        raise ValueError(f"an id must have from 1 to {MAX_ID_BYTES} bytes")
    if not np.isfinite(ts[op <= REMOVE]).all():
        raise ValueError("ts must be finite")
    if not ((weight >= 0) & (weight < np.inf))[op == ADD].all():
        raise ValueError("weight must be finite and not negative")


def apply(
    g: Graph,
    src: ByteStrings,
    dst: ByteStrings,
    ts: Array,
    weight: Array,
    op: Array,
    before_kernel: BeforeKernel = None,
) -> None:
    """Check events, and then apply them in order."""
    _check(src, dst, ts, weight, op)
    ts, op = ts.astype(np.float64), op.astype(np.uint8)
    weight = np.minimum(weight, np.finfo(np.float32).max).astype(np.float32)
    for start in range(0, len(op), _BATCH):
        part = slice(start, start + _BATCH)
        slots = capacity.admit(g, src.take(part), dst.take(part))
        if before_kernel:
            before_kernel()
        run(g, Events(*slots, ts[part], weight[part], op[part]))


def apply_to_dst(g: Graph, op: int, dst: Array, ts: Array | float = 0.0) -> None:
    """Apply one operation to each of some dst slots."""
    count = len(dst)
    if count == 0:
        return
    src, weight = np.full(count, -1, np.int32), np.ones(count, np.float32)
    ops = np.full(count, op, np.uint8)
    run(g, Events(src, dst.astype(np.int32), np.zeros(count) + ts, weight, ops))


def run(g: Graph, events: Events) -> None:
    """Apply events whose ids have slots, growing the arrays as they need it."""
    done = 0
    while (done := apply_events(g, events, done)) < len(events.op):
        capacity.grow(g)
