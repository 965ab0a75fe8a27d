"""Draws that ignore the sampling weights."""

from edgewake.core.edge.graph.edge_log import EdgeLog
from edgewake.core.edge.graph.node_table import FOREIGN, HOME
from edgewake.core.edge.sampling.segment_trees import Forest, select
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import Rng, random_below


@routine
def dst_count(outer: Forest) -> int:
    count: int = outer.trees[HOME].live + outer.trees[FOREIGN].live
    return count


@routine
def random_dst(outer: Forest, rng: Rng) -> int:
    """Draw a dst uniformly. There must be one."""
    rank, at_home = random_below(rng, dst_count(outer)), outer.trees[HOME].live
    order, rank = (HOME, rank) if rank < at_home else (FOREIGN, rank - at_home)
    return select(outer, order, rank)


@routine
def random_edge(edges: EdgeLog, rng: Rng) -> int:
    """Draw an edge uniformly. Return -1 if there is none."""
    while edges.scalars[0].live:
        edge = random_below(rng, edges.scalars[0].logged)
        if edges.log[edge].src >= 0:
            return edge
    return -1
