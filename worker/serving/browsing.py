"""What the service's page asks besides the shelves: a summary, a search, and a src's history."""

from itertools import islice
from typing import Literal

import msgspec

from edgewake.worker.serving.copy import VectorCopy
from edgewake.worker.serving.filters import has_lists, seen_mode
from edgewake.worker.serving.index import VectorIndex


class Node(msgspec.Struct):
    """`ts` is the time of its latest event, in seconds since 1970."""

    role: str
    id: str
    title: str | None
    tags: tuple[str, ...]
    available: bool
    ts: float


class Summary(msgspec.Struct):
    """`seen` is what a query does by default, and `latest` has the most recently active src."""

    counts: dict[str, int]
    lists: bool
    seen: Literal["skip", "keep"]
    latest: list[Node]


def summarise(copy: VectorCopy, count: int) -> Summary:
    with copy.lock:
        users = copy.indexes.get("src")
        latest = (
            [_node("src", users, slot) for slot in users.latest(count).tolist()] if users else []
        )
        return Summary(
            {role: len(index) for role, index in copy.indexes.items()},
            has_lists(copy),
            "skip" if seen_mode(copy, None) == "skip" else "keep",
            sorted(latest, key=lambda node: -node.ts),
        )


def search(copy: VectorCopy, text: str, count: int) -> list[Node]:
    """Return the nodes with that id, and then those whose title or id holds it, in any case."""
    sought, indexes = text.casefold(), sorted(copy.indexes.items())
    found = [(role, text) for role, index in indexes if text in index]
    for role, index in indexes:
        with copy.lock:
            ids, titles = index.ids.copy(), index.titles.copy()
        by_title = (ids[slot] for slot, title in titles.items() if sought in title.casefold())
        by_id = (id for id in ids if sought in id.casefold())
        found += [(role, id) for each in (by_title, by_id) for id in islice(each, count)]
    with copy.lock:
        slots = ((role, copy.indexes.get(role), id) for role, id in dict.fromkeys(found))
        nodes = (_node(role, one, one.slots[id]) for role, one, id in slots if one and id in one)
        return list(islice(nodes, count))


def history(copy: VectorCopy, src: str, count: int) -> list[Node]:
    """Return the dst that a src has chosen, the latest first."""
    with copy.lock:
        users, items = copy.indexes.get("src"), copy.indexes.get("dst")
        if not (users and items and src in users):
            return []
        lists = users.lists(users.slots[src])
        slots = lists.latest if lists.whole else lists.seen
        return [_node("dst", items, slot) for slot in slots[slots >= 0][:count].tolist()]


def _node(role: str, index: VectorIndex, slot: int) -> Node:
    described = index.titles.get(slot), index.tags.get(slot, ())
    return Node(role, index.ids[slot], *described, not index.bias[slot], float(index.ts[slot]))
