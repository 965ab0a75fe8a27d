"""What a dislike, tags and an inherited edge do to the graph. Only the default preset has them."""

from edgewake.core.edge.graph.dirty_tracking import edit, mark
from edgewake.core.edge.graph.edge_log import find_edge
from edgewake.core.edge.lifetime import detach_or_create, limit_degree, touch
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.sampling.sampler import link, reweigh
from edgewake.core.edge.scorers.default.layout import MOST_TAGS, dst_fields
from edgewake.core.edge.scorers.default.observing import MAX_WEIGHT, observe_dislike
from edgewake.core.edge.scorers.default.tagging import find_tags, follow_tags
from edgewake.core.edge.scorers.scorer_arrays import embedding_dim
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array


@routine
def use(g: Graph, slot: int, ts: float) -> None:
    """Make a node the most recently seen, creating it if need be."""
    detach_or_create(g, slot)
    touch(g, slot, ts)


@routine
def _link(g: Graph, src: int, dst: int, weight: float, count: int, ts: float) -> None:
    """Make an edge the newest, with this weight and count."""
    now = g.clock.scalars[0]
    mark(g.dirty, src)
    mark(g.dirty, dst)
    edge = g.edges.log[link(g.sampler, src, dst, weight, now.stamp, max(now.time, ts))]
    edge.weight, edge.count = min(weight, MAX_WEIGHT), count
    reweigh(g.sampler, src)
    reweigh(g.sampler, dst)
    limit_degree(g, src)


@routine
def dislike(g: Graph, src: int, dst: int, ts: float, weight: float) -> None:
    """Replace any edge of the pair by one with a count of 0, which is trained down when drawn."""
    use(g, src, ts)
    use(g, dst, ts)
    _link(g, src, dst, weight, 0, ts)
    observe_dislike(g.scorer, src, dst, weight)


@routine
def inherit(g: Graph, src: int, dst: int, ts: float, weight: float, count: int) -> None:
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
def has_tags(g: Graph, dst: int, tags: Array) -> bool:
    """Say whether a dst has just these tags: slots in the order of their hashes, and then -1."""
    size = embedding_dim(g.scorer)
    for i in range(MOST_TAGS):
        if tags[i] >= 0 and not g.nodes.info[tags[i]].alive:
            return False
        wanted = dst_fields(g.nodes.rows[tags[i]], size).id_hash if tags[i] >= 0 else 0
        if dst_fields(g.nodes.rows[dst], size).tags[i] != wanted:
            return False
    return True


@routine
def set_tags(g: Graph, dst: int, tags: Array, ts: float) -> None:
    """Replace the tags of a dst that this event has used."""
    size = embedding_dim(g.scorer)
    item = dst_fields(edit(g.dirty, dst), size)
    for i in range(MOST_TAGS):
        item.tags[i] = 0
        if tags[i] >= 0:
            use(g, tags[i], ts)
            item.tags[i] = dst_fields(g.nodes.rows[tags[i]], size).id_hash
    follow_tags(g.scorer, dst, find_tags(g.scorer, dst), 0.0)


@routine
def use_tags(g: Graph, dst: int, ts: float) -> None:
    """Keep the tags of a dst that this event has used from expiring before it."""
    count = find_tags(g.scorer, dst)
    for i in range(count):
        use(g, g.scorer.scratch.tags[i], ts)
    if count:
        follow_tags(g.scorer, dst, count, 0.0)
