"""All that a scorer may touch: its own arrays, and the parts of the graph that it is lent."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.gap_budget import GapBudget
from edgewake.core.edge.graph.dirty_tracking import DirtyTracker
from edgewake.core.edge.graph.event_clock import Clock
from edgewake.core.edge.graph.node_table import Nodes
from edgewake.core.edge.sampling.segment_trees import Forest
from edgewake.core.native.rng import Rng
from edgewake.core.native.structs import Array, Struct

SCORER_SCALARS = np.dtype([("kind", "i8"), ("seed", "i8")])


@dataclass(eq=False)
class Scorer(Struct):
    """No array's size is part of this type, so rows of any width run the same compiled code."""

    scalars: Array
    constants: Array
    state: Array  # stored, and part of the digest
    pool: Array  # dst slots, stored too; the entries of a dst that leaves become -1
    scratch: Array
    picks: Array  # scratch for slots

    nodes: Nodes
    dirty: DirtyTracker  # a row that is to be written comes from `edit(s.dirty, slot)`
    rng: Rng
    # Only to read.
    clock: Clock
    budget: GapBudget
    outer: Forest  # for `random_dst`
