"""The queries: what to show to a user, beside a dst or with a cart, and whom to show a dst to."""

from collections.abc import Callable, Iterable

import numpy as np

from edgewake.schemas.vectors import DISLIKED
from edgewake.worker.serving.copy import VectorCopy
from edgewake.worker.serving.filters import (
    Id,
    Seen,
    rank,
    read_filters,
    require_lists,
    seen_mode,
    to_id,
    to_ids,
    to_optional_id,
)
from edgewake.worker.serving.index import Floats, Search, largest
from edgewake.worker.serving.items import Item, explain, item_of, most, reason_of
from edgewake.worker.serving.lists import Lists
from edgewake.worker.serving.scoring import (
    Audience,
    exact_scores,
    in_context,
    query_of,
    related_shares,
    summed,
)


class Shelves:
    """Queries return `Item`s, best first. Unknown ids in `exclude`, `among` and `context` are
    ignored. No dst is offered that is unavailable, or that the src dislikes.

    `seen` is "skip", "keep" or "only". By default it skips if the stream seldom repeats an edge,
    or the worker has `publish_seen`. A dst must have every `tag`, and at most `per_tag` of an
    answer share a tag that was not asked for. Wrong arguments raise TypeError or ValueError.
    """

    def __init__(self, current: Callable[[], VectorCopy]) -> None:
        self._copy = current

    def recommend(
        self,
        src: Id | None = None,
        k: int = 10,
        *,
        page: Id | None = None,
        context: Iterable[Id] = (),
        exclude: Iterable[Id] = (),
        among: Iterable[Id] | None = None,
        seen: Seen | None = None,
        tag: Id | Iterable[Id] = (),
        per_tag: int | None = None,
    ) -> list[Item]:
        """Return the dst with the highest scores for a src, or for an anonymous visitor.

        `context` is the cart and `page` the dst being shown. They are left out, and favour the dst
        that go with them.
        """
        filters = read_filters(k, exclude, among, seen, tag, per_tag)
        src = to_optional_id(src, "src")
        shown = to_ids(context, "context") + ([] if page is None else [to_id(page, "page")])
        with (copy := self._copy()).lock:
            if not copy.indexes.keys() >= {"src", "dst"}:
                return []
            users, items = copy.indexes["src"], copy.indexes["dst"]
            query = in_context(query_of(users, src), users, items, items.find(dict.fromkeys(shown)))
            search = items.by_product(query.dense, query.signs)
            ranking = rank(copy, search, query.bonus(), filters, query.lists, query.context)
            return explain(items, query, ranking)

    def similar(
        self,
        id: Id,
        k: int = 10,
        *,
        role: str = "dst",
        src: Id | None = None,
        exclude: Iterable[Id] = (),
        among: Iterable[Id] | None = None,
        seen: Seen | None = None,
        tag: Id | Iterable[Id] = (),
        per_tag: int | None = None,
    ) -> list[Item]:
        """Return the others of a role by the cosine of their embeddings, to be shown to `src`."""
        filters = read_filters(k, exclude, among, seen, tag, per_tag)
        src = to_optional_id(src, "src")
        id = to_id(id, "id")
        with (copy := self._copy()).lock:
            if id not in copy.indexes.get(role, ()):
                return []
            index = copy.indexes[role]
            slot, own = index.slots[id], _lists_of(copy, src) if role == "dst" else Lists()
            ranking = rank(copy, index.by_cosine(slot), summed({}), filters, own, [slot], role)
            reason = reason_of("similar", index, slot)
            return [
                item_of(index, one, score, reason, {"similar": score}) for one, score in ranking
            ]

    def together(
        self,
        ids: Iterable[Id],
        k: int = 10,
        *,
        src: Id | None = None,
        exclude: Iterable[Id] = (),
        among: Iterable[Id] | None = None,
        seen: Seen | None = None,
        tag: Id | Iterable[Id] = (),
        per_tag: int | None = None,
    ) -> list[Item]:
        """Return the dst that are chosen just after or before these, by their summed shares."""
        filters = read_filters(k, exclude, among, seen, tag, per_tag)
        src = to_optional_id(src, "src")
        given = dict.fromkeys(to_ids(ids, "ids"))
        with (copy := self._copy()).lock:
            if "dst" not in copy.indexes:
                return []
            require_lists(copy, "`together`")
            items = copy.indexes["dst"]
            shares = related_shares(items, cart := items.find(given))
            bonus = summed(shares)
            search = Search(lambda slots: np.zeros_like(items.bias[slots]))
            ranking = rank(copy, search, bonus, filters, _lists_of(copy, src), cart, only=bonus[0])
            return [
                item_of(
                    items,
                    slot,
                    score,
                    reason_of("goes_with", items, most(shares[slot])),
                    {"goes_with": score},
                )
                for slot, score in ranking
            ]

    def audience(
        self,
        id: Id,
        k: int = 10,
        *,
        exclude: Iterable[Id] = (),
        among: Iterable[Id] | None = None,
        seen: Seen | None = None,
    ) -> list[Item]:
        """Return the src with the highest scores for a dst. It reads the lists of every src."""
        filters, id = read_filters(k, exclude, among, seen, (), None), to_id(id, "id")
        with (copy := self._copy()).lock:
            if "src" not in copy.indexes or id not in copy.indexes.get("dst", ()) or not filters.k:
                return []
            users, items = copy.indexes["src"], copy.indexes["dst"]
            item, mode = items.slots[id], seen_mode(copy, filters.seen)
            if items.bias[item]:
                return []
            audience, ids = Audience(users, items, id), users.ids.copy()
            left_out = users.find(filters.exclude)
            chosen = None if filters.among is None else users.find(filters.among)
        scores = audience.scores(mode)  # with no lock, so its winners are checked and scored again
        scores[left_out] = -np.inf
        if chosen is not None:
            scores[np.setdiff1d(np.arange(len(ids)), chosen)] = -np.inf
        found = []
        for src in (ids[slot] for slot in largest(scores, filters.k).tolist()):
            with copy.lock:
                if src in users and items.slots.get(id) == item:
                    query = query_of(users, src)
                    [score] = exact_scores(items, query, np.array([item])).tolist()
                    [one] = explain(items, query, [(item, score)])
                    if score != DISLIKED:
                        found.append(Item.of(src, score, None, one.reason, one.parts))
        return sorted(found, key=lambda one: (-one[1], one[0]))

    def scores(self, src: Id, ids: Iterable[Id]) -> Floats:
        """Return a src's score for each dst, as `EdgeModel.scores` does: 0 if either is unknown."""
        src, given = to_id(src, "src"), to_ids(ids, "ids")
        scores = np.zeros(len(given), np.float32)
        with (copy := self._copy()).lock:
            if src in copy.indexes.get("src", ()) and (items := copy.indexes.get("dst")):
                query = query_of(copy.indexes["src"], src)
                slots = np.array(items.find(given), np.intp)
                scores[[one in items.slots for one in given]] = exact_scores(items, query, slots)
        return scores


def _lists_of(copy: VectorCopy, src: str | None) -> Lists:
    users = copy.indexes.get("src")
    return users.lists(users.slots[src]) if users and src in users.slots else Lists()
