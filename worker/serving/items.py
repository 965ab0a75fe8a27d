"""The items of an answer, each with the parts of its score and its reason."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from edgewake.worker.serving.index import VectorIndex
from edgewake.worker.serving.scoring import (
    RECENT_NODES,
    Query,
    related_shares,
)

CONTEXT_DEPTH = 4  # of a src's latest dst bring related ones to its shortlist

_WORDS = {
    "chosen_before": "chosen before",
    "goes_with": "goes with {}",
    "reply": "a reply",
    "taste": "like the user's taste",
    "trending": "trending",
    "named": "named in the user's vector",
    "similar": "like {}",
}


class Reason(NamedTuple):
    """The largest part of a score. `id` is the dst that `text` names, if any."""

    kind: str
    id: str | None
    text: str


class Item(tuple[str, float]):
    """An (id, score) pair, which also has a `title`, a `reason`, and the `parts` of its score."""

    title: str | None
    reason: Reason
    parts: dict[str, float]

    @classmethod
    def of(
        cls, id: str, score: float, title: str | None, reason: Reason, parts: dict[str, float]
    ) -> Self:
        item = cls((id, score))
        item.title, item.reason, item.parts = title, reason, parts
        return item


def explain(items: VectorIndex, query: Query, ranking: list[tuple[int, float]]) -> list[Item]:
    """Split each score into parts. A trend counts by how far it passes that of recent dst."""
    size, slots = items.layout.embedding, [slot for slot, _ in ranking]
    usual = items.remembered(
        "trends", lambda: items.dense[items.latest(RECENT_NODES), size:].mean(axis=0)
    )
    rows, base = items.dense[slots], float(usual @ query.dense[size:])
    tastes = (rows[:, :size] @ query.dense[:size]).tolist()
    trends = (rows[:, size:] @ query.dense[size:] - base).tolist()
    shares, found = None, []
    for (slot, score), taste, trend in zip(ranking, tastes, trends, strict=True):
        parts = {"taste": taste, "trending": trend, **query.listed.get(slot, {})}
        if query.signs is not None:
            parts["named"] = float(items.signs[slot] @ query.signs)
        if query.is_visitor:  # who has no taste but that of the moment, or of the context
            own = "similar" if query.context else "trending"
            parts["trending"] += parts.pop("named", 0)
            parts[own] = parts.get(own, 0) + parts.pop("taste")
        kind, other = max((part for part in parts if part in _WORDS), key=parts.__getitem__), None
        if kind == "similar":
            nearness = items.by_cosine(slot).score(np.array(query.context))
            other = query.context[int(nearness.argmax())]
        elif kind == "goes_with":
            if shares is None:
                latest = items.find_listed(query.lists.latest[:CONTEXT_DEPTH])
                shares = related_shares(items, query.context), related_shares(items, latest)
            other = next((most(each[slot]) for each in shares if slot in each), None)
        parts["base"] = base
        found.append(item_of(items, slot, score, reason_of(kind, items, other), parts))
    return found


def most(numbers: Mapping[int, float]) -> int:
    return max(numbers, key=numbers.__getitem__)


def reason_of(kind: str, index: VectorIndex, other: int | None) -> Reason:
    if other is None:
        return Reason(kind, None, _WORDS[kind].format("recent choices"))
    return Reason(
        kind, index.ids[other], _WORDS[kind].format(index.titles.get(other, index.ids[other]))
    )


def item_of(
    index: VectorIndex, slot: int, score: float, reason: Reason, parts: dict[str, float]
) -> Item:
    return Item.of(index.ids[slot], score, index.titles.get(slot), reason, parts)
