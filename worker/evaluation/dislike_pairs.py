"""Whether the model tells what a src will like from what it will dislike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core import EdgeModel
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.evaluation.figures import Dislikes
from edgewake.worker.evaluation.teaching import teach, without_signals


class Pair(NamedTuple):
    """An add and a dislike that a src made in a row, in either order, from the position `at`."""

    at: int
    src: str
    liked: str
    disliked: str


def find_pairs(events: Sequence[EdgeEvent]) -> list[Pair]:
    """List the pairs after the first tenth whose src and dst all had an add before, in order."""
    first_add: dict[tuple[str, str], int] = {}
    previous: dict[str, int] = {}
    pairs = []
    for at, event in enumerate(events):
        if event.op not in ("add", "dislike"):
            continue
        start, previous[event.src] = previous.get(event.src, 0), at
        other = events[start]
        if start > len(events) // 10 and other.op != event.op and other.dst != event.dst:
            nodes = ("src", event.src), ("dst", event.dst), ("dst", other.dst)
            if all(first_add.get(node, at) < start for node in nodes):
                liked, disliked = (event, other) if event.op == "add" else (other, event)
                pairs.append(Pair(start, event.src, liked.dst, disliked.dst))
        if event.op == "add":
            first_add.setdefault(("src", event.src), at)
            first_add.setdefault(("dst", event.dst), at)
    return sorted(pairs)


def compare_dislikes(
    events: Sequence[EdgeEvent], new_model: Callable[[], EdgeModel], most_pairs: int
) -> Dislikes | None:
    """Score evenly spaced pairs before either event is learned. None if there is no pair."""
    pairs = find_pairs(events)
    if not (pairs := pairs[:: len(pairs) // most_pairs + 1]):
        return None
    wins, plain = (_wins(new_model(), events, pairs, signals) for signals in (True, False))
    error = (wins - plain).std() / len(pairs) ** 0.5
    return Dislikes(len(pairs), float(wins.mean()), float(plain.mean()), float(error))


def _wins(
    model: EdgeModel, events: Sequence[EdgeEvent], pairs: list[Pair], signals: bool
) -> NDArray[np.float64]:
    """A tie counts half."""
    leads, learned = [], 0
    for at, src, *dst in pairs:
        teach(model, events[learned:at] if signals else without_signals(events[learned:at]))
        learned = at
        liked, disliked = model.dst_vectors(dst) @ model.src_vectors([src])[0]
        leads.append(liked - disliked)
    wins: NDArray[np.float64] = (np.sign(leads, dtype=np.float64) + 1) / 2
    return wins
