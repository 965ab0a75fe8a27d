"""The kernels that apply events and take SGD steps."""

from typing import NamedTuple

import numpy as np

from edgewake.core.edge.graph import causes, recent
from edgewake.core.edge.graph.clock import refill, stamp_event
from edgewake.core.edge.graph.dirty import mark
from edgewake.core.edge.graph.edges import find_edge
from edgewake.core.edge.graph.nodes import FOREIGN, MOST_TAGS, any_tags
from edgewake.core.edge.memory import MOST_USED, Graph
from edgewake.core.edge.sampling import sampler
from edgewake.core.edge.sampling.sampler import ONE, WALKS, draw_edge, random_edge
from edgewake.core.edge.sampling.segment_trees import all_have_capacity, has_capacity, set_weight
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.training import lifetime
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.rng import random_bits
from edgewake.core.native.structs import Array

ADD, REMOVE, ERASE_SRC, ERASE_DST, DISLIKE, TAG, MERGE = range(7)
OVERRIDE = 7  # an ADD that replaces a dislike, as those in a journal of format 2 do
# Of the model's own making: a dst had an event on another worker; only time has passed; a src
# takes over an edge; a node leaves, and is not erased; an edge leaves, and is not trained. To the
# kernel, a MERGE is only the event of the src that takes the edges.
VISIT, EVICT, INHERIT, DROP, UNLINK = range(8, 13)

CACHED_EDGES = 20_000  # a graph this small stays in the CPU's cache


class SlotEvents(NamedTuple):
    """Events as columns, with slots for ids. An end that an operation lacks is -1."""

    src: Array
    dst: Array
    ts: Array
    weight: Array
    op: Array
    tags: Array = np.zeros((0, MOST_TAGS), np.int32)  # empty, or a row as `has_tags` takes for each
    adds: Array = np.zeros(0, np.int64)  # the count of each inherited edge
    following: Array = np.zeros(0, np.int64)  # empty, or the next event of each one's src, or 0
    places: Array = np.zeros((0, 2), np.int64)  # empty, or each one's partition and offset


@routine
def _take_steps(g: Graph, steps: int) -> int:
    uniform, seed = g.settings[0].uniform, random_bits(g.rng) >> 1
    prefetching = g.edges.scalars[0].live > CACHED_EDGES and not uniform
    for taken in range(steps):
        if taken % WALKS == 0 and steps - taken > 1 and prefetching:
            sampler.prefetch_draws(g.sampler, seed + taken, min(WALKS, steps - taken))
        edge = random_edge(g.edges, g.rng) if uniform else draw_edge(g.sampler, seed + taken)
        if edge < 0:
            return taken
        e = g.edges.log[edge]
        interface.step(g.scorer, e.src, e.dst, e.weight, 1.0 if e.count else -1.0)
        if not uniform:
            sampler.diffuse(g.sampler, edge)
    return steps


@lean_kernel
def take_steps(g: Graph, steps: int) -> int:
    """Draw, train and diffuse, until the steps are taken or no weight is left. Count the steps."""
    return _take_steps(g, steps)


@routine
def _set_tags(g: Graph, dst: int, tags: Array, ts: float) -> None:
    """Replace the tags of a dst that this event has used."""
    for i in range(MOST_TAGS):
        if tags[i] >= 0:
            lifetime.use(g, tags[i], ts)
    interface.set_tags(g.scorer, dst, tags)


@routine
def _use_tags(g: Graph, dst: int, ts: float) -> None:
    """Keep the tags of a dst that this event has used from expiring before it."""
    count = interface.find_tags(g.scorer, dst)
    for i in range(count):
        lifetime.use(g, g.scorer.scratch.tags[i], ts)
    if count:
        interface.follow_tags(g.scorer, dst, count, 0.0)


@routine
def _set_or_use_tags(g: Graph, dst: int, tags: Array, ts: float) -> None:
    if len(tags) and tags[0, 0] >= 0:
        _set_tags(g, dst, tags[0], ts)
    elif any_tags(g.nodes):
        _use_tags(g, dst, ts)


@routine
def _is_disliked(g: Graph, src: int, dst: int) -> bool:
    edge = find_edge(g.edges, src, dst)
    return bool(edge >= 0 and not g.edges.log[edge].count)


@routine
def _is_superseded(g: Graph, events: SlotEvents, i: int) -> bool:
    """Say whether the batch has a further add that makes the vector of this event's src anew."""
    j = events.following[i] if len(events.following) else 0
    if not j or events.op[j] != ADD:
        return False
    key, weight = g.ids.entries[events.dst[j]].hash, float(events.weight[j])
    return interface.will_count(g.scorer, events.src[j], key, weight, events.ts[j])


@routine
def _add(
    g: Graph, src: int, dst: int, ts: float, weight: float, tags: Array, superseded: bool
) -> None:
    now = g.clock.scalars[0]
    interface.predict(g.scorer, src, dst, weight, ts)
    lifetime.detach_or_create(g, src)
    lifetime.detach_or_create(g, dst)
    edge = sampler.link(g.sampler, src, dst, weight, now.stamp, max(now.time, ts))
    lifetime.touch(g, src, ts)
    lifetime.touch(g, dst, ts)
    _set_or_use_tags(g, dst, tags, ts)
    lifetime.limit_degree(g, src)
    interface.observe(g.scorer, src, g.edges.log[edge], weight, superseded)
    if g.settings[0].eager:
        sampler.diffuse(g.sampler, edge)
    refill(g.budget)


@routine
def _remove(g: Graph, src: int, dst: int, ts: float) -> None:
    """Train an edge towards 0 and drop it. Its weight of one would have it drawn next anyway."""
    ids = g.ids.entries
    recent.note_removal(g.recent, g.nodes.info[src].shard, ids[src].hash, ids[dst].hash)
    edge = find_edge(g.edges, src, dst)
    if edge < 0:
        return
    for slot in (src, dst):
        mark(g.dirty, slot)
        g.nodes.info[slot].ts, g.nodes.info[slot].due = ts, True
    if g.edges.log[edge].count:
        interface.step(g.scorer, src, dst, g.edges.log[edge].weight, 0.0)
    else:
        interface.withdraw_dislike(g.scorer, src, dst)
    set_weight(g.inner, src, 2 * edge, ONE)
    set_weight(g.inner, dst, 2 * edge + 1, 0)
    sampler.diffuse(g.sampler, edge)
    sampler.drop_edge(g.sampler, edge, True)


@routine
def _link(g: Graph, src: int, dst: int, weight: float, count: int, ts: float) -> None:
    """Make an edge the newest, with this weight and count."""
    now = g.clock.scalars[0]
    mark(g.dirty, src)
    mark(g.dirty, dst)
    edge = g.edges.log[sampler.link(g.sampler, src, dst, weight, now.stamp, max(now.time, ts))]
    edge.weight, edge.count = min(weight, g.sampler.scalars[0].cap), count
    g.nodes.info[src].dislikes |= count == 0
    sampler.reweigh(g.sampler, src)
    sampler.reweigh(g.sampler, dst)
    lifetime.limit_degree(g, src)


@routine
def _unlink(g: Graph, src: int, dst: int) -> None:
    edge = find_edge(g.edges, src, dst)
    if edge >= 0:
        sampler.drop_edge(g.sampler, edge, True)


@routine
def _dislike(g: Graph, src: int, dst: int, ts: float, weight: float) -> None:
    """Replace any edge of the pair by one with a count of 0, which is trained down when drawn."""
    lifetime.use(g, src, ts)
    lifetime.use(g, dst, ts)
    _link(g, src, dst, weight, 0, ts)
    interface.observe_dislike(g.scorer, src, dst, weight)


@routine
def _inherit(g: Graph, src: int, dst: int, ts: float, weight: float, count: int) -> None:
    """Give a src a visitor's edge, and the dst no popularity. Counts add up, and a dislike wins."""
    if not (g.nodes.info[src].alive and g.nodes.info[dst].alive):
        return
    own = find_edge(g.edges, src, dst)
    if own >= 0:
        edge = g.edges.log[own]
        if edge.count and count:
            weight = (weight * count + edge.weight * edge.count) / (count + edge.count)
            count = min(count + edge.count, 0xFFFFFFFF)
        elif count:
            weight, count = edge.weight, 0
    g.clock.scalars[0].stamp += 1  # edges are restored in the order of their stamps
    _link(g, src, dst, weight, count, ts)


@routine
def _note_edge(g: Graph, events: SlotEvents, i: int) -> None:
    """The dst may have left its home already, which then sends the event back."""
    op, stamp = events.op[i], g.clock.scalars[0].stamp
    if (op == ADD) | (op == DISLIKE):
        kind = causes.ADDED if op == ADD else causes.DISLIKED
        number = causes.append(g.causes, events.dst[i], kind, events.weight[i], stamp)
        cause = g.causes.entries[number]
        cause.src, cause.ts = events.src[i], events.ts[i]
        if len(events.places):
            cause.partition, cause.offset = events.places[i, 0], events.places[i, 1]


@routine
def _has_capacity(g: Graph, src: int, dst: int) -> bool:
    """Say whether the arrays hold one more event, even if every edge is clamped and leaves."""
    edges, dirty = g.edges.scalars[0], g.dirty.scalars[0]
    stale = dirty.stale + 2 * edges.live + g.settings[0].steps + 8
    src, dst = max(src, 0), max(dst, 0)
    return bool(
        edges.logged < len(g.edges.log)
        and (not dirty.tracking or stale <= len(g.dirty.stale))
        and causes.has_room(g.causes)
        and recent.has_room(g.recent)
        and has_capacity(g.inner, src, dst)
        and all_have_capacity(g.outer, MOST_USED)
    )


@lean_kernel
def apply_events(g: Graph, events: SlotEvents, start: int) -> int:
    """Apply events from `start` on. Return the first that the arrays cannot hold, or the end."""
    now, settings = g.clock.scalars[0], g.settings[0]
    for i in range(start, len(events.op)):
        src, dst, ts, op = events.src[i], events.dst[i], events.ts[i], events.op[i]
        if not _has_capacity(g, src, dst):
            return i
        ahead = min(i + 2, len(events.op) - 1)
        sampler.prefetch_event(g.sampler, events.src[ahead], events.dst[ahead])
        if op == TAG and interface.has_tags(g.scorer, dst, events.tags[i]):
            continue
        g.causes.scalars[0].shard = g.nodes.info[src if src >= 0 else dst].shard
        interface.prepare_ends(g.scorer, src, dst)
        weight = float(events.weight[i])
        if op == OVERRIDE:
            op = ADD
        elif op == ADD and _is_disliked(g, src, dst):
            op, weight = DISLIKE, 0.0  # which renews the dislike, and trains nothing
        if op == ADD:
            weight = interface.weigh(g.scorer, src, dst, g.ids.entries[dst].hash, weight, ts)
        if op <= REMOVE or DISLIKE <= op <= MERGE:
            if op == ADD and interface.passes_time(g.scorer, src, weight):
                g.clock.shards[g.nodes.info[src].shard].events += 1
                now.events += 1
            lifetime.advance_clock(g, -1 if op == TAG else src, dst, ts)
        if op == ADD:
            superseded = _is_superseded(g, events, i)
            _add(g, src, dst, ts, float(np.float32(weight)), events.tags[i : i + 1], superseded)
            _take_steps(g, settings.steps - settings.eager)
        elif op == REMOVE:
            _remove(g, src, dst, ts)
        elif op == DISLIKE:
            _dislike(g, src, dst, ts, interface.relative_weight(g.scorer, weight))
            _set_or_use_tags(g, dst, events.tags[i : i + 1], ts)
        elif op == TAG:
            lifetime.use(g, dst, ts)
            _set_tags(g, dst, events.tags[i], ts)
        elif op == MERGE:
            lifetime.use(g, src, ts)
        elif op == INHERIT:
            _inherit(g, src, dst, ts, events.weight[i], events.adds[i])
        elif op == VISIT:
            if g.nodes.info[dst].order != FOREIGN:
                stamp_event(g.clock, ts)
            lifetime.use(g, dst, ts)
        elif op == UNLINK:
            _unlink(g, src, dst)
        elif op != EVICT:
            slot = dst if op == ERASE_DST or src < 0 else src
            lifetime.drop_node(g, slot)
            if op != DROP:
                interface.note_erasure(g.scorer, g.nodes.info[slot].role, g.ids.entries[slot].hash)
        if src >= 0 and dst >= 0 and causes.notes_edges_to(g.causes, dst):
            _note_edge(g, events, i)
        lifetime.evict(g)
    return len(events.op)
