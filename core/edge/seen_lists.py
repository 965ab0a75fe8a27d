"""The dst that a src has seen: those of its latest edges, dislikes among them."""

from itertools import islice

import numpy as np

from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.sampling.segment_trees import item_at
from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.structs import Array


@lean_kernel
def _write_latest(g: Graph, slots: Array, counts: Array, out: Array) -> None:
    written = 0
    for i in range(len(slots)):
        place, end = g.inner.trees[slots[i]].used, written + counts[i]
        while written < end:
            place -= 1
            item = item_at(g.inner, slots[i], place)
            if item >= 0:
                out[written] = g.edges.log[item >> 1].dst
                written += 1


def latest_dst(g: Graph, slots: Array, most: int) -> list[list[str]]:
    """List up to `most` dst for each src, the latest first."""
    counts = np.minimum(g.inner.trees["live"][slots], most)
    dst = np.empty(counts.sum(), np.int32)
    _write_latest(g, slots.astype(np.int32), counts, dst)
    distinct, places = np.unique(dst, return_inverse=True)
    ids = iter(np.array(g.ids.of(distinct).to_text(), object)[places].tolist())
    return [list(islice(ids, count)) for count in counts.tolist()]
