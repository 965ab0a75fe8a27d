"""Checks a query's arguments, and ranks only the nodes that they allow."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Literal, NamedTuple
from uuid import UUID

import numpy as np

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.serving.copy import VectorCopy
from edgewake.worker.serving.index import Floats, Search
from edgewake.worker.serving.lists import Lists, Slots

RARE_REPEATS = 0.05  # where fewer events repeat an edge, what a src has seen is left out

Id = str | int
Seen = Literal["skip", "keep", "only"]


_LISTS, _TEXTS = (list, tuple, Iterable), (str, bytes)  # the first two are quicker to test for


class NoLists(EdgewakeError):
    """A query needs what the deployment does not publish."""


class Filters(NamedTuple):
    """The arguments that all queries share, once they are checked."""

    k: int
    exclude: list[str]
    among: list[str] | None
    seen: Seen | None
    tags: list[str]
    per_tag: int | None


def read_filters(
    k: int,
    exclude: Iterable[Id],
    among: Iterable[Id] | None,
    seen: Seen | None,
    tag: Id | Iterable[Id],
    per_tag: int | None,
) -> Filters:
    for name, number, least in (("k", k, 0), ("per_tag", 1 if per_tag is None else per_tag, 1)):
        if isinstance(number, bool) or not isinstance(number, int | Integral):
            raise TypeError(f"`{name}` takes an integer, not {number!r}")
        if number < least:
            raise ValueError(f"`{name}` must be {least} or more, not {number}")
    if seen not in (None, "skip", "keep", "only"):
        raise ValueError(f"`seen` must be skip, keep or only, not {seen!r}")
    tags = to_ids([tag] if isinstance(tag, str | int) else tag, "tag")
    chosen = None if among is None else to_ids(among, "among")
    return Filters(int(k), to_ids(exclude, "exclude"), chosen, seen, tags, per_tag)


def to_id(id: object, name: str) -> str:
    """Ids are published as text, also those that were numbers or UUIDs in the events."""
    if isinstance(id, str):
        return id
    if isinstance(id, bool) or not isinstance(id, Integral | UUID):
        raise TypeError(f"an id in `{name}` is a string or an integer, not {type(id).__name__}")
    return str(id)


def to_optional_id(id: object, name: str) -> str | None:
    return None if id is None else to_id(id, name)


def to_ids(ids: object, name: str) -> list[str]:
    if not isinstance(ids, _LISTS) or isinstance(ids, _TEXTS):
        raise TypeError(f"`{name}` takes a list of ids, not the single id {ids!r}")
    return [to_id(id, name) for id in ids]


def has_lists(copy: VectorCopy) -> bool:
    """Say whether the deployment has `publish_lists`, by the dst with the latest events."""
    items = copy.indexes.get("dst")
    return items is not None and bool(
        items.remembered("has lists", lambda: items.whole[items.latest()].any())
    )


def require_lists(copy: VectorCopy, what: str) -> None:
    if not has_lists(copy):
        raise NoLists(f"{what} needs the lists; run the workers with --publish-lists")


def seen_mode(copy: VectorCopy, seen: Seen | None) -> Seen | None:
    """Return None to leave out only what the worker publishes as `seen`."""
    if seen is None and has_lists(copy) and "src" in copy.indexes:
        return "skip" if copy.indexes["src"].repeats < RARE_REPEATS else None
    return seen


def rank(
    copy: VectorCopy,
    search: Search,
    bonus: tuple[Slots, Floats],
    filters: Filters,
    own: Lists,
    shown: Sequence[int],
    role: str = "dst",
    only: Slots | None = None,
) -> list[tuple[int, float]]:
    """Apply the filters, and what a src's `own` lists rule out."""
    index, mode = copy.indexes[role], seen_mode(copy, filters.seen)
    if filters.tags or filters.per_tag:
        require_lists(copy, "a filter by tags")
    if filters.seen in ("skip", "only") and not len(own.seen):
        require_lists(copy, f"seen={filters.seen}")
    history = [own.seen] if mode is None else [own.seen, own.latest]
    given = np.array([*shown, *index.find(filters.exclude)], np.intp)
    excluded = np.concatenate((given, own.dislikes, *(history if mode in (None, "skip") else ())))
    excluded = excluded[excluded >= 0]
    limits = [only, None if filters.among is None else np.array(index.find(filters.among), np.intp)]
    limits.append(np.concatenate(history) if mode == "only" else None)
    sets = [np.unique(one[one >= 0]) for one in limits if one is not None]
    among: Slots | None = None
    for allowed in (*sets, *map(index.tagged, filters.tags)):
        among = allowed if among is None else np.intersect1d(among, allowed, assume_unique=True)
    if not filters.k or not filters.per_tag:
        return index.top(search, filters.k, bonus, excluded, among) if filters.k else []

    taken: list[tuple[int, float]] = []
    counts: Counter[str] = Counter()
    while len(taken) < filters.k and (
        ranking := index.top(search, 4 * filters.k, bonus, excluded, among)
    ):
        for slot, score in ranking:
            tags = set(index.tags.get(slot, ())).difference(filters.tags)
            if len(taken) < filters.k and all(counts[tag] < filters.per_tag for tag in tags):
                taken.append((slot, score))
                counts.update(tags)
        full = [index.tagged(tag) for tag, count in counts.items() if count == filters.per_tag]
        excluded = np.unique(np.concatenate((excluded, [slot for slot, _ in ranking], *full)))
    return taken
