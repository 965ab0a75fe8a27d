"""The items of an answer, each with the parts of its score and its reason."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from edgewake.schemas.vectors import RECENT, RELATED, REMOVED, REPEATED, REPLY
from edgewake.worker.serving.index import VectorIndex
from edgewake.worker.serving.scoring import (
    Query,
    related_shares,
)

CONTEXT_DEPTH = 4  # of a src's latest dst bring related ones to its shortlist

_PARTS = {RECENT: "chosen_before", REPEATED: "chosen_before", RELATED: "goes_with", REPLY: "reply"}
_PARTS |= {REMOVED: "removed"}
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


_UNNAMED = {
    kind: Reason(kind, None, text.format("recent choices")) for kind, text in _WORDS.items()
}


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
    usual = items.remembered("trends", lambda: items.dense[items.latest(), size:].mean(axis=0))
    rows, base = items.dense.take(slots, axis=0), float(usual @ query.dense[size:])
    tastes = (rows[:, :size] @ query.dense[:size]).tolist()
    trends = (rows[:, size:] @ query.dense[size:] - base).tolist()
    by_slot = {
        slot: {"taste": taste, "trending": trend}
        for slot, taste, trend in zip(slots, tastes, trends, strict=True)
    }
    own, shares, found = query.lists, None, []
    for slot, weight, code in zip(
        own.listed.tolist(), own.weights.tolist(), own.kinds, strict=True
    ):
        if slot in by_slot:
            part = _PARTS.get(code, "named")
            by_slot[slot][part] = by_slot[slot].get(part, 0) + weight
    for slot, score in ranking:
        parts = by_slot[slot]
        if query.signs is not None:
            parts["named"] = float(items.signs[slot] @ query.signs)
        if query.is_visitor:  # who has no taste but that of the moment, or of the context
            part = "similar" if query.context else "trending"
            parts["trending"] += parts.pop("named", 0)
            parts[part] = parts.get(part, 0) + parts.pop("taste")
        kind, other = max(filter(_WORDS.__contains__, parts), key=parts.__getitem__), None
        if kind == "similar":
            nearness = items.by_cosine(slot).score(np.array(query.context))
            other = query.context[int(nearness.argmax())]
        elif kind == "goes_with":
            if shares is None:
                latest = [one for one in own.latest[:CONTEXT_DEPTH].tolist() if one >= 0]
                shares = related_shares(items, query.context), related_shares(items, latest)
            other = next((most(each[slot]) for each in shares if slot in each), None)
        parts["base"] = base
        found.append(item_of(items, slot, score, reason_of(kind, items, other), parts))
    return found


def most(numbers: Mapping[int, float]) -> int:
    return max(numbers, key=numbers.__getitem__)


def reason_of(kind: str, index: VectorIndex, other: int | None) -> Reason:
    if other is None:
        return _UNNAMED[kind]
    return Reason(
        kind, index.ids[other], _WORDS[kind].format(index.titles.get(other, index.ids[other]))
    )


def item_of(
    index: VectorIndex, slot: int, score: float, reason: Reason, parts: dict[str, float]
) -> Item:
    return Item.of(index.ids[slot], score, index.titles.get(slot), reason, parts)
