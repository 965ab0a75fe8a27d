"""Counters that are hard to beat: trending, own-latest and what-follows."""

import numpy as np
from numpy.typing import NDArray

from edgewake.worker.evaluation.timeline import Groups, Numbers, Query, Timeline

# Half-lives count events, so that they suit streams of any pace.
TRENDING_HALF_LIVES = (300, 1_000, 10_000)
FALLBACK_HALF_LIFE = 1_000
FOLLOWS_HALF_LIFE = 10_000
FOLLOWS_DEPTH = 3
FOLLOWS_TREND_WEIGHT = 3

Scores = NDArray[np.float64]


class Baselines:
    """Scores every known dst for a timeline's queries, which must come in order."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._counted = 0
        # log2 of the sum of 2^(at / half-life): it ranks as the decayed count, with no decaying.
        size = len(timeline.dst_nodes.ids)
        self._trends = {life: np.full(size, -np.inf) for life in TRENDING_HALF_LIVES}
        self._by_previous = Groups(_previous_dst(timeline), timeline.at)

    def scores(self, query: Query) -> dict[str, Scores]:
        """Return each baseline's scores from the events before the query."""
        self._count_until(query.at)
        trends = {life: trend[: query.known] for life, trend in self._trends.items()}
        share = np.exp2(trends[FALLBACK_HALF_LIFE] - trends[FALLBACK_HALF_LIFE].max())
        share /= share.sum()
        history = self._timeline.history(query.src, query.at)
        return {
            **{f"trending-{life}": trend for life, trend in trends.items()},
            "own-latest": _own_latest(history, share),
            "what-follows": self._what_follows(history, share, query.at),
        }

    def _count_until(self, position: int) -> None:
        timeline = self._timeline
        fresh = slice(self._counted, int(timeline.at.searchsorted(position)))
        for life, trend in self._trends.items():
            np.logaddexp2.at(trend, timeline.dst[fresh], timeline.at[fresh] / life)
        self._counted = fresh.stop

    def _what_follows(self, history: Numbers, share: Scores, position: int) -> Scores:
        """Count what any src chose next after this src's latest dst; the latest counts most."""
        scores = FOLLOWS_TREND_WEIGHT * share
        for back, dst in enumerate(history[::-1][:FOLLOWS_DEPTH], 1):
            edges = self._by_previous.before(dst, position)
            weights = np.exp2((self._timeline.at[edges] - position) / FOLLOWS_HALF_LIFE)
            np.add.at(scores, self._timeline.dst[edges], weights / back**2)
        return scores


def _own_latest(history: Numbers, share: Scores) -> Scores:
    """Put the src's own dst first, latest on top, and the rest by trend."""
    scores = share.copy()
    np.maximum.at(scores, history, 2.0 + np.arange(len(history)))
    return scores


def _previous_dst(timeline: Timeline) -> Numbers:
    """For each edge, the dst of its src's edge before it; -1 for a src's first."""
    earlier, later = timeline.by_src.order[:-1], timeline.by_src.order[1:]
    same_src = timeline.src[earlier] == timeline.src[later]
    previous = np.full(len(timeline.src), -1, np.intp)
    previous[later[same_src]] = timeline.dst[earlier[same_src]]
    return previous
