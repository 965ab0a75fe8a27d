"""A few dst with those that the model finds most alike, for a reader who knows the ids to judge."""

from collections import Counter

import numpy as np

from edgewake.core import EdgeModel
from edgewake.worker.evaluation.figures import Neighbour, Neighbourhood
from edgewake.worker.evaluation.timeline import Timeline

POPULARITY_RANKS = (1, 3, 10, 30, 100, 300)
NEAREST = 5


def sample_neighbours(model: EdgeModel, timeline: Timeline) -> list[Neighbourhood]:
    """Take dst from the most popular downwards, and find each one's nearest among all dst."""
    counts = np.bincount(timeline.dst, minlength=len(timeline.dst_nodes.ids)).tolist()
    events = Counter(dict(zip(timeline.dst_nodes.ids, counts, strict=True)))
    erased = {number for _, number in timeline.dst_nodes.erased}
    kept = {name for number, name in enumerate(timeline.dst_nodes.ids) if number not in erased}
    ids = sorted(kept.intersection(model.ids("dst")), key=lambda name: (-events[name], name))
    vectors = model.similarity_vectors(ids)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units = vectors / np.maximum(lengths, np.finfo(np.float32).tiny)

    def around(row: int) -> Neighbourhood:
        cosines = units @ units[row]
        order = np.argsort(-cosines, kind="stable")
        nearest = [
            Neighbour(ids[other], events[ids[other]], float(cosines[other]))
            for other in order[order != row][:NEAREST]
        ]
        return Neighbourhood(ids[row], events[ids[row]], nearest)

    return [around(rank - 1) for rank in POPULARITY_RANKS if rank <= len(ids) > 1]
