"""Test-then-train: where each method places the true dst of each query, before it is learned."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.evaluation.baselines import Baselines
from edgewake.worker.evaluation.timeline import Query, Timeline

GAP_EVERY = 20  # events between two gaps, as in a worker that is caught up

Floats = NDArray[np.float64]
Placing = tuple[float, float, float]


class Learner(Protocol):
    """What ranking needs of `EdgeModel`. It calls only what the events and the gaps ask for."""

    def learn(
        self, src: list[str], dst: list[str], ts: list[float], weight: list[float], /
    ) -> object: ...

    def remove(self, src: list[str], dst: list[str], ts: list[float], /) -> object: ...

    def erase(self, role: str, ids: list[str], /) -> object: ...

    def train(self, steps: int, /) -> object: ...

    def src_vectors(self, ids: list[str], /) -> NDArray[np.float32]: ...

    def dst_vectors(self, ids: list[str], /) -> NDArray[np.float32]: ...


class Placings(NamedTuple):
    """For each query, the true dst's rank, and the share of other dst that it scores above."""

    rank: Floats
    auc_random: Floats
    auc_recent: Floats

    @property
    def mrr(self) -> float:
        return float((1 / self.rank).mean())


def rank_baselines(timeline: Timeline) -> dict[str, Placings]:
    """Place each query by each baseline; trending comes once for each half-life."""
    baselines = Baselines(timeline)
    placed: dict[str, list[Placing]] = defaultdict(list)
    for query in timeline.queries:
        contest = _Contest(timeline, query)
        for name, scores in baselines.scores(query).items():
            placed[name].append(contest.place(scores))
    return {name: _gather(rows) for name, rows in placed.items()}


def rank_model(
    model: Learner,
    timeline: Timeline,
    *,
    gap_steps: int = 0,
    refresh: int = 1,
    advance: Callable[[int], object] = lambda queries: None,
) -> Placings:
    """Teach a new model the events, and place each query by the dot product of its vectors.

    After the warm-up the vectors are brought up to date every `refresh` events: 1 is live, and
    the number of events is frozen. Each event is followed by `gap_steps` of gap training.
    """

    def refreshed_at(query: Query) -> int:
        return query.at - (query.at - timeline.warm_up) % refresh

    placed: list[Placing] = []
    learned = 0
    for position, group in itertools.groupby(timeline.queries, refreshed_at):
        queries = list(group)
        _teach(model, timeline.events[learned:position], gap_steps)
        learned = position
        catalogue = model.dst_vectors(timeline.dst_nodes.ids[: queries[-1].known])
        vectors = model.src_vectors([timeline.src_nodes.ids[query.src] for query in queries])
        for query, vector in zip(queries, vectors, strict=True):
            scores = catalogue[: query.known] @ vector
            if not np.isfinite(scores).all():
                raise EdgewakeError(f"the model's scores are not finite at event {query.at + 1}")
            placed.append(_Contest(timeline, query).place(scores))
        advance(len(queries))
    return _gather(placed)


class _Contest:
    """One query's rivals: every other candidate, and those of them that were active lately."""

    def __init__(self, timeline: Timeline, query: Query) -> None:
        self._dst = query.dst
        self._rivals = timeline.candidates(query)
        self._rankable = query.dst < query.known and self._rivals[query.dst]
        if self._rankable:
            self._rivals[query.dst] = False
        self._recent = self._rivals & timeline.recently_active(query)

    def place(self, scores: NDArray[np.floating]) -> Placing:
        """Ties count half. A dst that is no candidate is a miss, and for AUC a coin toss."""
        if not self._rankable:
            return np.inf, 0.5, 0.5
        above, level = scores > scores[self._dst], scores == scores[self._dst]
        lost, lost_recent = (
            int(np.count_nonzero(above & rivals)) + int(np.count_nonzero(level & rivals)) / 2
            for rivals in (self._rivals, self._recent)
        )
        return 1 + lost, _auc(lost, self._rivals), _auc(lost_recent, self._recent)


def _auc(lost: float, rivals: NDArray[np.bool_]) -> float:
    count = int(np.count_nonzero(rivals))
    return 1 - lost / count if count else 0.5


def _gather(placed: list[Placing]) -> Placings:
    return Placings(*np.array(placed).reshape(-1, 3).T)


def _teach(model: Learner, events: Sequence[EdgeEvent], gap_steps: int) -> None:
    if not gap_steps:
        _apply(model, events)
        return
    for start in range(0, len(events), GAP_EVERY):
        batch = events[start : start + GAP_EVERY]
        _apply(model, batch)
        model.train(gap_steps * len(batch))


def _apply(model: Learner, events: Sequence[EdgeEvent]) -> None:
    for op, group in itertools.groupby(events, attrgetter("op")):
        run = list(group)
        if op == "erase":
            for event in run:
                model.erase("src" if event.src else "dst", [event.src or event.dst])
            continue
        src, dst, ts = [e.src for e in run], [e.dst for e in run], [e.ts for e in run]
        if op == "add":
            model.learn(src, dst, ts, [e.weight for e in run])
        else:
            model.remove(src, dst, ts)
