"""Makes the fields that are published beside the vectors, each as a list of one value a node."""

from itertools import pairwise
from typing import Any

import numpy as np

from edgewake.core.edge.memory import Graph
from edgewake.core.edge.sampling.segment_trees import item_at
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import ENTRY, MOST_ENTRIES
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.structs import Array

SHORTLIST, RELATED, TAGS, SEEN, LATEST, DISLIKES = range(6)

MOST_LATEST, MOST_LATEST_BYTES = 1000, 16 << 10
MOST_DISLIKE_BYTES = 400 << 10  # the default `max_degree` of UUIDs
ALL = 1 << 30

Fields = dict[str, list[Any]]


@routine
def _write_edges(g: Graph, src: int, which: int, most: int, out: Array, end: int) -> int:
    """Write the dst of a src's edges, of its dislikes or of both, the latest first."""
    size = MOST_LATEST_BYTES if which == LATEST else MOST_DISLIKE_BYTES
    place, stop = g.inner.trees[src].used, end + most
    while place and end < stop:
        place -= 1
        item = item_at(g.inner, src, place)
        if item >= 0:
            edge = g.edges.log[item >> 1]
            if which == SEEN or (which == LATEST) == (edge.count > 0):
                size -= g.ids.entries[edge.dst].size
                if size < 0:
                    break
                out[end].slot, end = edge.dst, end + 1
    return end


@lean_kernel
def _write_lists(g: Graph, which: int, slots: Array, most: Array, out: Array, ends: Array) -> None:
    for i in range(len(slots)):
        if which == SHORTLIST:
            ends[i + 1] = interface.write_shortlist(g.scorer, slots[i], out, ends[i])
        elif which == RELATED:
            ends[i + 1] = interface.write_related(g.scorer, g.nodes.rows[slots[i]], out, ends[i])
        elif which == TAGS:
            ends[i + 1] = interface.write_tags(g.scorer, g.nodes.rows[slots[i]], out, ends[i])
        else:
            ends[i + 1] = _write_edges(g, slots[i], which, most[i], out, ends[i])


@lean_kernel
def _write_repeats(g: Graph, slots: Array, out: Array) -> None:
    for i in range(len(slots)):
        out[i] = interface.repeat_share(g.scorer, g.nodes.rows[slots[i]])


class _Lists:
    """One kind of list for some nodes, end to end. Each has at most `most` entries."""

    def __init__(self, g: Graph, which: int, slots: Array, most: Array | int) -> None:
        most = np.zeros(len(slots), np.int64) + most
        entries, ends = np.empty(most.sum(), ENTRY), np.zeros(len(slots) + 1, np.int64)
        _write_lists(g, which, slots.astype(np.int32), most, entries, ends)
        self._g, self._which, self._entries, self._ends = g, which, entries[: ends[-1]], ends

    def ids(self) -> list[list[str]]:
        """The popular dst are on most lists, so each id is decoded once."""
        slots, places = np.unique(self._entries["slot"], return_inverse=True)
        names = self._g.ids.of(slots)
        texts = (names.cut(1)[1] if self._which == TAGS else names).to_text()  # less a tag's mark
        ids = np.array(texts, object)[places].tolist()
        return [ids[start:end] for start, end in pairwise(self._ends.tolist())]

    def packed(self, field: str) -> list[bytes]:
        data, ends = self._entries[field].tobytes(), self._ends * ENTRY[field].itemsize
        return [data[start:end] for start, end in pairwise(ends.tolist())]


def _edges(g: Graph, which: int, slots: Array, most: Array | int) -> list[list[str]]:
    return _Lists(g, which, slots, np.minimum(g.inner.trees["live"][slots], most)).ids()


def seen_field(g: Graph, slots: Array, most: int) -> Fields:
    return {"seen": _edges(g, SEEN, slots, most)}


def src_fields(g: Graph, slots: Array) -> Fields:
    shortlists, repeats = _Lists(g, SHORTLIST, slots, MOST_ENTRIES), np.empty(len(slots))
    _write_repeats(g, slots.astype(np.int32), repeats)
    fields: Fields = {
        "shortlist": shortlists.ids(),
        "weights": shortlists.packed("weight"),
        "kinds": shortlists.packed("kind"),
        "latest": _edges(g, LATEST, slots, MOST_LATEST),
        "dislikes": [None] * len(slots),
        "repeats": repeats.round(3).tolist(),
    }
    if (most := ALL * g.nodes.info["dislikes"][slots]).any():
        fields["dislikes"] = [one or None for one in _edges(g, DISLIKES, slots, most)]
    return fields


def dst_fields(g: Graph, slots: Array) -> Fields:
    related = _Lists(g, RELATED, slots, MOST_ENTRIES)
    fields: Fields = {"related": related.ids(), "weights": related.packed("weight")}
    if g.nodes.tags.any():
        fields["tags"] = [sorted(one) or None for one in _Lists(g, TAGS, slots, MOST_ENTRIES).ids()]
    return fields


@lean_kernel
def write_related_distances(g: Graph, slots: Array, out: Array) -> None:
    """Write how far the related lists of dirty dst have moved since the last commit."""
    for i in range(len(slots)):
        earlier = g.dirty.before[g.nodes.info[slots[i]].dirty - 1]
        out[i] = interface.related_distance(g.scorer, g.nodes.rows[slots[i]], earlier)
