"""Tags. Each has an embedding, which is part of that of every dst with the tag, as in LightFM:

    e_d = what d has learned itself + share * sum of its tags' embeddings / sqrt(their number)

A tag is a dst node that is never published. A dst's row holds e_d whole, and last the tags' term as
it was when e_d took it in. So scoring reads no tag, and training a tag changes no other row.
"""

from typing import Any

import numpy as np

from edgewake.core.edge.graph.dirty_tracking import edit
from edgewake.core.edge.graph.node_table import FOREIGN, HOME
from edgewake.core.edge.sampling.segment_trees import select
from edgewake.core.edge.scorers.default.id_hashes import find_dst
from edgewake.core.edge.scorers.default.layout import (
    DST_NUMBERS,
    HALF_LIVES,
    MOST_TAGS,
    dst_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.rng import random_below

STALE = 0.2  # an idle dst follows its tags once they have moved by this share of its length


@inline_routine
def any_tags(s: Scorer) -> bool:
    return bool(s.nodes.tags[HOME] + s.nodes.tags[FOREIGN])


@inline_routine
def tag_share(s: Scorer, item: Any) -> float:
    """Return how far a dst follows its tags: wholly at first, and less with each of its events."""
    events = tuning_fields(s.constants, 0).tag_events
    return float(events / (events + item.counts[HALF_LIVES - 1]))


@routine
def find_tags(s: Scorer, slot: int) -> int:
    """Write the slots of a dst's tags to `s.scratch.tags`, and count them."""
    item, count = dst_fields(s.nodes.rows[slot], embedding_dim(s)), 0
    for i in range(MOST_TAGS):
        if item.tags[i]:
            s.scratch.tags[count] = find_dst(s, item.tags[i])
            count += s.scratch.tags[count] >= 0
    return count


@routine
def follow_tags(s: Scorer, slot: int, count: int, least: float) -> None:
    """Move a dst as the found tags have moved, unless that is under `least` of its length."""
    row, size, change = s.nodes.rows[slot], embedding_dim(s), s.scratch.vectors[2]
    taken_in, share = row[size + DST_NUMBERS :], tag_share(s, dst_fields(row, size))
    for i in range(size):
        change[i] = -taken_in[i]
    for i in range(count):
        add_scaled(change, s.nodes.rows[s.scratch.tags[i]], 1 / np.sqrt(count), size)
    if share**2 * dot(change, change, size) > least**2 * dot(row, row, size):
        add_scaled(edit(s.dirty, slot), change, share, size)
        add_scaled(taken_in, change, 1.0, size)


@routine
def refresh_idle(s: Scorer) -> None:
    """Let one dst at home, drawn uniformly, catch up with its tags."""
    at_home = s.outer.trees[HOME].live
    if at_home:
        slot = select(s.outer, HOME, random_below(s.rng, at_home))
        count = find_tags(s, slot)
        if count:
            follow_tags(s, slot, count, STALE)
