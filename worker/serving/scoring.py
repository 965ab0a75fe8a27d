"""Scores dst from the published records: for a src or a visitor, and in a context."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgewake.schemas.vectors import DISLIKED, RECENT, RELATED, REMOVED, REPEATED, REPLY
from edgewake.worker.serving.filters import (
    Seen,
)
from edgewake.worker.serving.index import Floats, VectorIndex, lengths
from edgewake.worker.serving.lists import Lists, needle, unpack

RECENT_NODES = 300  # the mean of so many src stands for a visitor, and of dst for a usual trend
# For a context. docs/serving.md has the formula.
TASTE_KEPT, CONTEXT_LENGTH, LISTED_KEPT, RELATED_GAIN, RELATED_SCALE = 0.7, 0.6, 0.8, 1.5, 100

_PARTS = {RECENT: "chosen_before", REPEATED: "chosen_before", RELATED: "goes_with", REPLY: "reply"}
_PARTS |= {REMOVED: "removed"}


class Query(NamedTuple):
    """All that scores the dst for a src. `listed` has the parts of a slot's weight."""

    dense: Floats
    signs: Floats | None
    listed: Mapping[int, dict[str, float]]
    lists: Lists
    context: Sequence[int] = ()
    is_visitor: bool = False


def query_of(users: VectorIndex, items: VectorIndex, src: str | None) -> Query:
    if src not in users.slots:
        visitor: Query = users.remembered("visitor", lambda: _visitor(users))
        return visitor
    lists = unpack(users.lists[slot := users.slots[src]])
    listed: dict[int, dict[str, float]] = {}
    for one, weight, kind in zip(
        map(items.by_hash.get, lists.listed), lists.weights, lists.kinds, strict=True
    ):
        if one is not None:
            parts, part = listed.setdefault(one, {}), _PARTS.get(kind, "named")
            parts[part] = parts.get(part, 0) + weight
    return Query(users.dense[slot], None if lists.whole else users.signs[slot], listed, lists)


def _visitor(users: VectorIndex) -> Query:
    recent = users.latest(RECENT_NODES)
    exact = any(unpack(users.lists[slot]).whole for slot in recent[:8])
    signs = None if exact else users.signs[recent].mean(axis=0)
    return Query(users.dense[recent].mean(axis=0), signs, {}, Lists(), is_visitor=True)


def related_shares(items: VectorIndex, given: Iterable[int]) -> dict[int, dict[int, float]]:
    """For each dst that is related to some given ones, return its share in each of those."""
    shares: dict[int, dict[int, float]] = defaultdict(dict)
    for slot in given:
        related = unpack(items.lists[slot])
        for other, share in zip(
            map(items.by_hash.get, related.listed), related.weights, strict=True
        ):
            if other is not None and share > 0:
                shares[other][slot] = share
    return shares


def in_context(query: Query, users: VectorIndex, items: VectorIndex, context: list[int]) -> Query:
    """Lean a query towards the dst being shown, much as an event on them would."""
    if not context:
        return query
    size, dense = items.layout.embedding, query.dense.copy()
    usual = users.remembered(
        "length", lambda: lengths(users.dense[users.latest(RECENT_NODES), :size]).mean()
    )
    embeddings = items.dense[context, :size]
    lean = (embeddings / lengths(embeddings)[:, None]).sum(axis=0) / math.sqrt(len(context))
    dense[:size] = TASTE_KEPT * dense[:size] + CONTEXT_LENGTH * usual * lean
    listed = {
        slot: {
            part: LISTED_KEPT * weight if weight > 0 else weight for part, weight in parts.items()
        }
        for slot, parts in query.listed.items()
    }
    for slot, shares in related_shares(items, context).items():
        parts = listed.setdefault(slot, {})
        gain = RELATED_GAIN * math.log1p(RELATED_SCALE * sum(shares.values()))
        parts["goes_with"] = max(parts.get("goes_with", 0), gain)
    return query._replace(dense=dense, listed=listed, context=context)


def exact_scores(items: VectorIndex, query: Query, slots: list[int]) -> list[float]:
    disliked = set(items.find_listed(query.lists.dislikes))
    products = items.by_product(query.dense, query.signs).score(np.array(slots, np.intp))
    return [
        DISLIKED if slot in disliked else product + sum(query.listed.get(slot, {}).values())
        for slot, product in zip(slots, products.tolist(), strict=True)
    ]


def audience_scores(
    id: str,
    dense: Floats,
    signs: Floats,
    rows: Floats,
    their_signs: Floats,
    all_lists: list[bytes],
    mode: Seen | None,
) -> Floats:
    scores: Floats = np.vecdot(rows[: len(all_lists)], dense)
    plain = [slot for slot, packed in enumerate(all_lists) if packed[:1] != b"\1"]
    scores[plain] += np.vecdot(their_signs[plain], signs)
    allowed, key, sought = np.full(len(scores), mode != "only"), hash(id), needle(id)
    for slot in [slot for slot, packed in enumerate(all_lists) if sought in packed]:
        lists = unpack(all_lists[slot])
        scores[slot] += sum(
            w for one, w in zip(lists.listed, lists.weights, strict=True) if one == key
        )
        has_seen = key in lists.seen or (mode is not None and key in lists.latest)
        allowed[slot] = key not in lists.dislikes and (
            mode == "keep" or has_seen == (mode == "only")
        )
    scores[~allowed] = -np.inf
    return scores
