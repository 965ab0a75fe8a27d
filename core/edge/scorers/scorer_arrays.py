"""All that a scorer may touch: its own arrays, and the parts of the graph that it is lent."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.gap_budget import GapBudget
from edgewake.core.edge.graph.dirty_tracking import DirtyTracker
from edgewake.core.edge.graph.edge_log import EdgeLog
from edgewake.core.edge.graph.event_clock import Clock
from edgewake.core.edge.graph.node_table import Nodes
from edgewake.core.edge.sampling.segment_trees import Forest
from edgewake.core.native.jit import inline_routine
from edgewake.core.native.rng import Rng
from edgewake.core.native.structs import Array, Struct

SCORER_SCALARS = np.dtype([(name, "i8") for name in ("kind", "seed", "dim", "embedding_dim")])

# A dst that a src names. It adds `gain` to the score's `part`, and `next_gain` to the part after.
_NAMED = np.dtype([("id_hash", "i8"), ("part", "i8"), ("gain", "f4"), ("next_gain", "f4")])
_MOST_NAMED, _MOST_PICKS = 32, 128


@dataclass(eq=False)
class Scratch(Struct):
    """Holds nothing from one step to the next."""

    picks: Array  # the slots of an edge's dst and its negatives
    by_pick: Array  # rows of one number for each pick
    parts: Array  # a row for each pick
    vectors: Array  # rows as long as a vector
    context: Array  # the slots of a src's recent dst
    context_weights: Array
    tags: Array  # the slots of a dst's tags
    named: Array
    signs: Array  # for each word of bits, that of each pick
    cosines: Array  # of the signs of each named dst and each pick


def new_scratch(dim: int) -> Scratch:
    return Scratch(
        picks=np.zeros(_MOST_PICKS, np.int32),
        by_pick=np.zeros((2, _MOST_PICKS), np.float32),
        parts=np.zeros((_MOST_PICKS, 32), np.float32),
        vectors=np.zeros((3, dim), np.float32),
        context=np.zeros(_MOST_NAMED, np.int32),
        context_weights=np.zeros(_MOST_NAMED, np.float32),
        tags=np.zeros(_MOST_NAMED, np.int32),
        named=np.zeros(_MOST_NAMED, _NAMED),
        signs=np.zeros((dim // 32, _MOST_PICKS), np.int64),
        cosines=np.zeros((_MOST_NAMED, _MOST_PICKS), np.float32),
    )


@dataclass(eq=False)
class Scorer(Struct):
    """No array's size is part of this type, so rows of any width run the same compiled code."""

    scalars: Array
    constants: Array
    state: Array  # stored, and part of the digest
    pool: Array  # dst slots, stored too; the entries of a dst that leaves become -1
    index: Array  # from id hashes to dst slots; rebuilt from the rows
    scratch: Scratch

    nodes: Nodes
    dirty: DirtyTracker  # a row that is to be written comes from `edit(s.dirty, slot)`
    rng: Rng
    # Only to read.
    edges: EdgeLog
    clock: Clock
    budget: GapBudget
    outer: Forest  # for `random_dst`


@inline_routine
def embedding_dim(s: Scorer) -> int:
    size: int = s.scalars[0].embedding_dim
    return size
