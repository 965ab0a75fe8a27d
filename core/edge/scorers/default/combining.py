"""Combines the rows of two src, when a visitor turns out to be a known user."""

from typing import Any

from edgewake.core.edge.graph.dirty_tracking import edit
from edgewake.core.edge.scorers.default.id_hashes import place_of
from edgewake.core.edge.scorers.default.layout import DISLIKES, FAVOURITES, src_fields
from edgewake.core.edge.scorers.default.observing import forget_dst, update_vector
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.structs import Array


@routine
def _fill_up(hashes: Array, numbers: Array, more_hashes: Array, more_numbers: Array) -> None:
    """Add to the end of a list what it lacks of another, while there is room."""
    for i in range(len(more_hashes)):
        free = place_of(hashes, 0)
        if free >= 0 and place_of(hashes, more_hashes[i]) < 0:
            hashes[free], numbers[free] = more_hashes[i], more_numbers[i]


@routine
def _add_favourites(user: Any, other: Any) -> None:
    for i in range(FAVOURITES):
        place, least = place_of(user.favourites, other.favourites[i]), 0
        for j in range(FAVOURITES):
            least = j if user.repeats[j] < user.repeats[least] else least
        if place >= 0:
            user.repeats[place] += other.repeats[i]
        elif other.repeats[i] > user.repeats[least]:
            user.favourites[least], user.repeats[least] = other.favourites[i], other.repeats[i]
            user.shares[least] = other.shares[i]


@lean_kernel
def combine_rows(s: Scorer, src: int, given: Array, given_is_later: bool) -> None:
    """Fold a row into a src's, overwriting `given`.

    The one with the later event sets the features and leads the lists. The own embeddings are
    averaged by their events. What counts this worker's stamps or the src's twin stays the src's.
    """
    row, size = edit(s.dirty, src), embedding_dim(s)
    user, other = src_fields(row, size), src_fields(given, size)
    if other.events and (given_is_later or not user.events):
        other.pace, other.paced_at, other.answered = user.pace, user.paced_at, user.answered
        for i in range(len(row)):
            row[i], given[i] = given[i], row[i]
    user.events += other.events
    user.squares += other.squares
    for i in range(size):
        row[i] += (given[i] - row[i]) * (other.events / user.events if user.events else 0.5)
    _fill_up(user.recent, user.recent_weights, other.recent, other.recent_weights)
    _fill_up(user.disliked, user.penalties, other.disliked, other.penalties)
    _add_favourites(user, other)
    for i in range(DISLIKES):
        if user.disliked[i]:
            forget_dst(user, user.disliked[i])
    update_vector(s, src)
