"""Scores dst from the published records: for a src or a visitor, and in a context."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from edgewake.schemas.vectors import DISLIKED, RELATED
from edgewake.worker.serving.filters import Seen
from edgewake.worker.serving.index import Floats, VectorIndex, lengths
from edgewake.worker.serving.lists import Lists, Slots, find_mentions

AUDIENCE_BATCH = 4096  # src whose lists are searched at once
# For a context. docs/serving.md has the formula.
TASTE_KEPT, CONTEXT_LENGTH, LISTED_KEPT, RELATED_GAIN, RELATED_SCALE = 0.7, 0.6, 0.8, 1.5, 100


class Query(NamedTuple):
    """All that scores the dst for a src. It has `signs` only if it has no shortlist."""

    dense: Floats
    signs: Floats | None
    lists: Lists
    context: Sequence[int] = ()
    is_visitor: bool = False

    def bonus(self) -> tuple[Slots, Floats]:
        known = self.lists.listed >= 0
        return self.lists.listed[known], self.lists.weights[known]


def query_of(users: VectorIndex, src: str | None) -> Query:
    if src not in users.slots:
        visitor: Query = users.remembered("visitor", lambda: _visitor(users))
        return visitor
    lists = users.lists(slot := users.slots[src])
    return Query(users.dense[slot], None if lists.whole else users.signs[slot], lists)


def _visitor(users: VectorIndex) -> Query:
    recent = users.latest()
    exact = users.whole[recent].any()
    signs = None if exact else users.signs[recent].mean(axis=0)
    return Query(users.dense[recent].mean(axis=0), signs, Lists(), is_visitor=True)


def related_shares(items: VectorIndex, given: Iterable[int]) -> dict[int, dict[int, float]]:
    """For each dst that is related to some given ones, return its share in each of those."""
    shares: dict[int, dict[int, float]] = {}
    for slot in given:
        related = items.lists(slot)
        for other, share in zip(related.listed.tolist(), related.weights.tolist(), strict=True):
            if other >= 0 and share > 0:
                shares.setdefault(other, {})[slot] = share
    return shares


def summed(shares: dict[int, dict[int, float]]) -> tuple[Slots, Floats]:
    sums = [sum(by_dst.values()) for by_dst in shares.values()]
    return np.fromiter(shares, np.intp, len(shares)), np.array(sums, np.float32)


def in_context(query: Query, users: VectorIndex, items: VectorIndex, context: list[int]) -> Query:
    """Lean a query towards the dst being shown, much as an event on them would."""
    if not context:
        return query
    size, dense, own = items.layout.embedding, query.dense.copy(), query.lists
    usual = users.remembered("length", lambda: lengths(users.dense[users.latest(), :size]).mean())
    embeddings = items.dense[context, :size]
    lean = (embeddings / lengths(embeddings)[:, None]).sum(axis=0) / math.sqrt(len(context))
    dense[:size] = TASTE_KEPT * dense[:size] + CONTEXT_LENGTH * usual * lean

    weights = np.minimum(own.weights, LISTED_KEPT * own.weights)
    slots, shares = summed(related_shares(items, context))
    already = (slots[:, None] == own.listed) @ (
        weights * (np.frombuffer(own.kinds, "u1") == RELATED)
    )
    gains = np.maximum(RELATED_GAIN * np.log1p(RELATED_SCALE * shares) - already, 0)
    lists = own._replace(
        listed=np.concatenate((own.listed, slots)),
        weights=np.concatenate((weights, gains)),
        kinds=own.kinds + bytes([RELATED]) * len(slots),
    )
    return query._replace(dense=dense, lists=lists, context=context)


def exact_scores(items: VectorIndex, query: Query, slots: Slots) -> Floats:
    weights = np.zeros(len(items.ids), np.float32)
    np.add.at(weights, *query.bonus())
    scores = items.by_product(query.dense, query.signs).score(slots) + weights[slots]
    if len(query.lists.dislikes):
        scores[np.isin(slots, query.lists.dislikes)] = DISLIKED
    return scores


class Audience:
    """Takes under the lock what it needs to score every src for a dst without it."""

    def __init__(self, users: VectorIndex, items: VectorIndex, id: str) -> None:
        slot, self._number = items.slots[id], items.numbering[id]
        self._dense, self._signs = items.dense[slot].copy(), items.signs[slot].copy()
        self._packed, self._rows, self._their_signs = users.packed.copy(), users.dense, users.signs
        self._scores: Floats = users.bias[: len(users.ids)].copy()
        self._exact = users.whole[: len(users.ids)].copy()

    def scores(self, mode: Seen | None) -> Floats:
        """Return a score for each slot, with -inf for the src that are ruled out."""
        scores, plain = self._scores, np.flatnonzero(~self._exact)
        scores += np.vecdot(self._rows[: len(scores)], self._dense)
        scores[plain] += np.vecdot(self._their_signs[plain], self._signs)
        is_in = np.zeros((4, len(scores)), bool)
        for start in range(0, len(scores), AUDIENCE_BATCH):
            packed = self._packed[start : start + AUDIENCE_BATCH]
            owners, which, weights = find_mentions(packed, self._number)
            np.add.at(scores, start + owners, weights)
            is_in[which, start + owners] = True
        _, latest, disliked, seen = is_in
        if mode != "keep":
            scores[(seen if mode is None else seen | latest) != (mode == "only")] = -np.inf
        scores[disliked] = -np.inf
        return scores
