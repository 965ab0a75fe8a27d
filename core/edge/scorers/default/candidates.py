"""Chooses the dst for a src's shortlist, and gathers the evidence for each.

They are the src's own dst, from its latest edges, and those that are related to its recent ones.
A dst is related to those that any src chose just before or after it.
"""

from typing import Any

import numpy as np

from edgewake.core.edge.graph.causes import note
from edgewake.core.edge.graph.dirty import edit
from edgewake.core.edge.sampling.sampler import ROW_HEAD, prefetch_node
from edgewake.core.edge.sampling.segment_trees import item_at
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default import erased, naming
from edgewake.core.edge.scorers.default.declaration import (
    AGE,
    BASKETS,
    CONTEXT_SIZE,
    DST_FIELDS,
    LISTED,
    RANK,
    RELATED,
    REPEATS,
    SHARE,
    TIMES,
    TO_EARLIER,
    TO_LATEST,
    TOTAL,
    WEIGHT,
    dst_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.default.embeddings import BY_RECENCY
from edgewake.core.edge.scorers.default.released import RELATED_TO
from edgewake.core.native.intrinsics import add_scaled, prefetch
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.lanes import LANES, load, store
from edgewake.core.native.structs import Array

SLIGHT_WEIGHT = 0.1  # an edge that weighs less in all is not the src's own
SCANNED = 128  # of a src's latest edges, among which its own candidates are
WINDOW = 3  # of a src's latest dst are related to its next, the n-th by 1 / n
REVERSE = 0.4  # A then B also counts this much for B then A
DEPTH = 4  # of a src's latest dst bring their related ones
MEMORY = 200  # past this much relatedness in all, a dst forgets a quarter
_HASH_COLUMN = DST_FIELDS.fields["id_hash"][1] // 4  # type: ignore[index]
_ZEROS = np.zeros(LANES, np.float32)


@routine
def _count_related(item: Any, id_hash: int, amount: float) -> None:
    """Count as Misra and Gries do: a newcomer to a full list wears down the least entry."""
    item.all_relatedness += amount
    if item.all_relatedness > MEMORY:
        item.all_relatedness *= 0.75
        for i in range(RELATED):
            item.relatedness[i] *= np.float32(0.75)
    place = 0
    for i in range(RELATED):
        place = max(place, (i + 1) * (item.related[i] == id_hash))
    if place:
        item.relatedness[place - 1] += amount
        return
    least = item.relatedness[0]
    for i in range(RELATED):
        if item.relatedness[i] < least:
            place, least = i, item.relatedness[i]
    if least <= amount:
        item.related[place], item.relatedness[place] = id_hash, amount
    else:
        item.relatedness[place] -= amount


@inline_routine
def add_related(s: Scorer, dst: int, id_hash: int, amount: float) -> None:
    note(s.causes, dst, RELATED_TO, amount, id_hash)
    _count_related(dst_fields(edit(s.dirty, dst), embedding_dim(s)), id_hash, amount)


@routine
def relate(s: Scorer, user: Any, dst: int, amount: float) -> None:
    """Note that a dst came after the src's latest ones."""
    id_hash = dst_fields(s.nodes.rows[dst], embedding_dim(s)).id_hash
    for i in range(WINDOW):
        before = naming.find_dst(s, user.recent[i]) if user.recent[i] else -1
        if before >= 0 and before != dst:
            erased.clear(s, before)
            share = amount * min(user.recent_weights[i], 1) / (i + 1)
            add_related(s, before, id_hash, share)
            add_related(s, dst, user.recent[i], REVERSE * share)


def relate_by_edges(s: Scorer, dst: Array) -> None:
    """Add to some dst's related ones what the order of each src's edges still shows."""
    slots = len(s.nodes.info) if len(dst) else 0
    wanted = np.zeros(slots, np.bool_)
    wanted[dst] = True
    _relate_by_edges(s, wanted, np.full((slots, WINDOW), -1, np.int32))


@lean_kernel
def _relate_by_edges(s: Scorer, wanted: Array, latest: Array) -> None:
    size = embedding_dim(s)
    for place in range(s.edges.scalars[0].logged if len(wanted) else 0):
        edge = s.edges.log[place]
        if edge.count * edge.weight < SLIGHT_WEIGHT:
            continue
        second, earlier = dst_fields(s.nodes.rows[edge.dst], size), latest[edge.src]
        for i in range(WINDOW - 1, -1, -1):
            if earlier[i] >= 0:
                first = dst_fields(s.nodes.rows[earlier[i]], size)
                if wanted[earlier[i]]:
                    _count_related(first, second.id_hash, 1 / (i + 1))
                if wanted[edge.dst]:
                    _count_related(second, first.id_hash, REVERSE / (i + 1))
            earlier[i] = earlier[i - 1] if i else edge.dst


@inline_routine
def _enter(s: Scorer, id_hash: int, end: int) -> int:
    """Return the place of a dst among the candidates, which run from 1 to `end`; or `end` itself.

    Whether it is new cannot be predicted, so no branch turns on that.
    """
    cells, found = s.scratch.cells, s.scratch.candidates
    cell, found[0].id_hash = id_hash & len(cells) - 1, id_hash
    while found[cells[cell]].id_hash != id_hash:
        cell = cell + 1 & len(cells) - 1
    place = cells[cell] + end * (cells[cell] == 0)
    cells[cell], found[end].id_hash, found[end].cell, found[end].slot = place, id_hash, cell, -1
    s.scratch.keys[end] = 0
    store(s.scratch.evidence, 2 * LANES * end, load(_ZEROS, 0))
    store(s.scratch.evidence, 2 * LANES * end + LANES, load(_ZEROS, 0))
    return int(place)


@routine
def _latest_edges(s: Scorer, src: int) -> int:
    """Write a src's latest edges to `s.scratch.edges`, and count them."""
    edges, log, rows = s.scratch.edges, s.edges.log, s.nodes.rows
    place, count = s.inner.trees[src].used, 0
    wanted = min(s.inner.trees[src].live, SCANNED)
    while count < wanted:
        place -= 1
        edges[count] = edge = item_at(s.inner, src, place) >> 1
        prefetch(log, edge)
        count += edge >= 0
    for i in range(count):
        prefetch(rows, log[edges[i]].dst * rows.shape[1] + embedding_dim(s) + _HASH_COLUMN)
    return count


@routine
def _gather_own(s: Scorer, src: int, user: Any, basket: float) -> tuple[int, int]:
    """Enter the dst of a src's latest edges. Return their end, and how many are in the context.

    Dislikes, and the edges of the time `basket`, keep a key of 0.
    """
    scratch, size, share = s.scratch, embedding_dim(s), 100 / (user.events + 3)
    end, rank, baskets, stamp, seen = 1, 0, -1, 0, np.nan
    for i in range(_latest_edges(s, src)):
        edge = s.edges.log[scratch.edges[i]]
        total, id_hash = edge.count * edge.weight, dst_fields(s.nodes.rows[edge.dst], size).id_hash
        if (edge.count and total < SLIGHT_WEIGHT) or _enter(s, id_hash, end) < end:
            continue
        if edge.count and edge.seen != basket and id_hash != user.removed:
            baskets, stamp, seen = baskets + (edge.seen != seen), max(stamp, edge.stamp), edge.seen
            own, scratch.candidates[end].slot = scratch.evidence[end], edge.dst
            own[TOTAL], own[REPEATS], own[WEIGHT] = total, total - edge.weight, edge.weight
            own[RANK], own[BASKETS], own[AGE] = rank, baskets, (stamp - edge.stamp) * 0.01
            own[SHARE] = share * total
            scratch.keys[end] = (total + 4 / (1 + rank)) / (1 + rank / 64)
            if rank < CONTEXT_SIZE:
                scratch.context[rank], scratch.context_weights[rank] = edge.dst, edge.weight
            rank += 1
        end += 1
    return end, min(rank, CONTEXT_SIZE)


@routine
def _gather_related(s: Scorer, own: int, recent: int, context: Array) -> int:
    """Enter what is related to the latest dst, and sum their embeddings. Return the new end."""
    scratch, size, end, heaviest = s.scratch, embedding_dim(s), own, np.float32(0)
    for i in range(0, size, LANES):
        store(context, i, load(_ZEROS, 0))
    for back in range(recent):
        heaviest = max(heaviest, scratch.context_weights[back])
    for back in range(recent):
        row, weight = s.nodes.rows[scratch.context[back]], scratch.context_weights[back] / heaviest
        add_scaled(context, row, BY_RECENCY[back] * weight, size)
        if back >= DEPTH:
            continue
        erased.clear(s, scratch.context[back])
        item, fade = dst_fields(row, size), np.float32(weight / (back + 1))
        percent = np.float32(100 / (item.all_relatedness + 3))
        column = min(TO_LATEST + back, TO_EARLIER)
        for i in range(RELATED):
            times = fade * item.relatedness[i]
            if not times:
                continue
            place = _enter(s, item.related[i], end)
            end += place == end
            scratch.evidence[place, column] += percent * times
            scratch.evidence[place, TIMES] += times
            scratch.keys[place] += percent * times * np.float32(place >= own)
    return end


@inline_routine
def _count_above(keys: Array, bar: float) -> int:
    above, least = np.int32(0), np.float32(bar)
    for i in range(len(keys)):
        above = np.int32(above + (keys[i] > least))
    return int(above)


@routine
def _choose(s: Scorer, start: int, stop: int, chosen: int, most: int) -> int:
    """Add the candidates with the highest keys to the `chosen`, up to `most` in all.

    The bar is found by bisection. Keys within 5% of it tie, and the first of those win.
    """
    keys, low, high = s.scratch.keys[start:stop], 0.0, np.inf
    if _count_above(keys, low) > most - chosen:
        low, high = 2.0**-16, 2.0**16
        for _ in range(9):
            middle = np.sqrt(low * high)
            crowded = _count_above(keys, middle) > most - chosen
            low, high = middle if crowded else low, high if crowded else middle
    ties = most - chosen - _count_above(keys, high)
    for i in range(len(keys)):
        tied = (keys[i] > np.float32(low)) & (keys[i] <= np.float32(high)) & (ties > 0)
        s.scratch.chosen[chosen] = start + i
        chosen += (tied | (keys[i] > np.float32(high))) & (chosen < most)
        ties -= tied
    return chosen


@routine
def choose_listed(s: Scorer, src: int, user: Any, basket: float, context: Array) -> int:
    """Write the shortlist's slots to `s.scratch.picks`, and count them. Also write the context.

    Both are as they were before the src's edges of the time `basket`, which may be NaN.
    """
    scratch = s.scratch
    own, recent = _gather_own(s, src, user, basket)
    end = _gather_related(s, own, recent, context)
    for i in range(1, end):
        scratch.cells[scratch.candidates[i].cell] = 0
    tuning, listed = tuning_fields(s.constants, 0), 0
    chosen = _choose(s, 1, own, 0, int(tuning.own_listed))
    chosen = _choose(s, own, end, chosen, min(LISTED, chosen + int(tuning.related_listed)))
    for i in range(chosen):
        one = scratch.candidates[scratch.chosen[i]]
        slot = one.slot if one.slot >= 0 else naming.likely_slot(s, one.id_hash)
        prefetch_node(s.nodes, slot, ROW_HEAD)
    for i in range(chosen):
        one = scratch.candidates[scratch.chosen[i]]
        slot = one.slot if one.slot >= 0 else naming.find_dst(s, one.id_hash)
        scratch.picks[listed], scratch.chosen[listed] = slot, scratch.chosen[i]
        listed += slot >= 0 and one.id_hash != user.removed
    return listed
