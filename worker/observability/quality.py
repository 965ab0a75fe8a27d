"""Live ranking quality beside the trending baseline, sampled before events are learned."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

WINDOW = 4_000  # events whose dst are the candidates
HALF_LIFE = 1_000  # of trending's counts, in events
FIRST_EVENTS = 200  # of a batch give the queries, as later ones would meet an older ranking
QUERIES = 32  # of one sample, at most
TOP = 10
HORIZON = 2_000  # queries that the moving averages span

# Samples are paid for with credit, in about the time that the worker spends on one event.
BATCH_CREDIT = 40
SAMPLE_COST = 6_000
CANDIDATE_COST = 8

_AGE_WEIGHTS = 0.5 ** (np.arange(WINDOW)[::-1] / HALF_LIFE)


class Ranker(Protocol):
    """The part of `EdgeModel` that only reads."""

    def src_vectors(self, ids: list[str]) -> NDArray[np.float32]: ...

    def dst_vectors(self, ids: list[str]) -> NDArray[np.float32]: ...

    def score_table(self, src: list[str], dst: list[str]) -> NDArray[np.float32]: ...


class Quality(NamedTuple):
    """Each by ranker: `model` and `trending`. `coverage` is a share of the candidates.

    A tensor has only `fit`, by the tuples that it is measured on.
    """

    mrr: Mapping[str, float] = {}
    coverage: Mapping[str, float] = {}
    fit: Mapping[str, float] = {}


class LiveQuality:
    """Keeps the mean reciprocal rank of sampled events' dst, by the model and by trending.

    Both rank the same candidates, the dst of the last 4,000 events, from what came before the
    batch. A dst outside them is a miss for both; an event whose src is new counts for neither.
    It also keeps the candidates that were in the top tens of the latest queries.
    """

    def __init__(self, seed: int, model: Ranker) -> None:
        self._model, self._random = model, np.random.default_rng(seed)
        self._recent: deque[str] = deque(maxlen=WINDOW)
        self._credit = 0
        self._sums = {"model": 0.0, "trending": 0.0}
        self._queries = 0.0
        self._shown = {name: deque[int](maxlen=TOP * HORIZON) for name in self._sums}  # as hashes

    def observe(self, events: Sequence[Any]) -> None:
        """Take a batch of edge events that the model is about to apply."""
        if self._credit < 0:
            self._credit += BATCH_CREDIT + len(events)
        # A restored model remembers; trending first needs two half-lives to be its match.
        is_due = self._credit >= 0 and len(self._recent) >= 2 * HALF_LIFE
        if is_due and (first := [one for one in events[:FIRST_EVENTS] if one.op == "add"]):
            self._sample([one.src for one in first], [one.dst for one in first])
        self._recent.extend([one.dst for one in events[-WINDOW:] if one.op == "add"])

    def read(self) -> Quality:
        """Return the recent figures; none before the first sample.

        The loop asks every few seconds, so this also forgets the dst that have left the model,
        erased ones among them.
        """
        names = list(set(self._recent))
        if names and (gone := set(compress(names, ~np.any(self._model.dst_vectors(names), 1)))):
            self._recent = deque((name for name in self._recent if name not in gone), WINDOW)
        if not self._queries:
            return Quality()
        recent = set(map(hash, self._recent))
        return Quality(
            {name: total / self._queries for name, total in self._sums.items()},
            {
                name: len(recent.intersection(shown)) / max(len(recent), 1)
                for name, shown in self._shown.items()
            },
        )

    def _sample(self, src: list[str], dst: list[str]) -> None:
        picked = self._random.permutation(len(src))[:QUERIES]
        known = self._model.src_vectors([src[event] for event in picked]).any(axis=1)
        if not known.any():
            self._credit = -SAMPLE_COST // 10
            return
        candidates, counts = self._count_recent()
        wanted = np.array([candidates.get(dst[event], -1) for event in picked[known]])
        scores = self._model.score_table([src[event] for event in picked[known]], list(candidates))
        hashes = np.fromiter(map(hash, candidates), np.int64)
        keep = (1 - 1 / HORIZON) ** len(wanted)
        for method, rows in (("model", scores), ("trending", np.tile(counts, (len(wanted), 1)))):
            self._sums[method] = keep * self._sums[method] + _sum_reciprocal_ranks(rows, wanted)
            top = min(TOP, len(hashes))
            self._shown[method].extend(
                hashes[np.argpartition(rows, -top)[:, -top:]].ravel().tolist()
            )
        self._queries = keep * self._queries + len(wanted)
        self._credit = -SAMPLE_COST - CANDIDATE_COST * len(candidates)

    def _count_recent(self) -> tuple[dict[str, int], NDArray[np.float64]]:
        """Number the recent dst, and give each its decayed count."""
        candidates = {name: number for number, name in enumerate(dict.fromkeys(self._recent))}
        numbers = np.fromiter(map(candidates.__getitem__, self._recent), np.intp)
        counts = np.bincount(numbers, _AGE_WEIGHTS[-len(numbers) :])
        return candidates, counts.astype(np.float64, copy=False)


def _sum_reciprocal_ranks(scores: NDArray[np.floating], wanted: NDArray[np.intp]) -> float:
    """Each row ranks one wanted column, or -1 for a miss. Ties take their mean rank."""
    own = scores[np.arange(len(wanted)), wanted][:, None]
    ranks = ((scores > own).sum(axis=1) + (scores >= own).sum(axis=1) + 1) / 2
    return float((1 / ranks[wanted >= 0]).sum())
