"""Events as the models take them, after mapping and checking."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from edgewake.schemas.erasures import Erasure, Place

Op = Literal["add", "remove", "erase", "dislike", "tag", "merge"]
OVERRIDING_ADD = "override"  # no input has this op: it is an add that also withdraws a dislike

MAX_ID_BYTES = 512
MAX_TAGS, MAX_TAGS_BYTES = 8, 500  # of one event
MAX_TITLE = 200  # characters
TAG_SEPARATOR = "|"


class EdgeEvent(msgspec.Struct, array_like=True, gc=False):
    """A change to one edge, or to a node.

    An `erase` has only one of its ends, and a `tag` only its dst. In a `merge`, `dst` holds the
    visitor: the src that leaves. `tags` are the dst's, in a `tag` or an `add`. An `erase` that
    has an `erasure` leaves that record at the node's home. A `tag` may also have a `title` and
    `available`, and leaves as they are any of the three that are None. An event from a topic has
    its `place` in a group, and a `merge` anywhere, to tell whether it came before an erasure.
    """

    src: str
    dst: str
    ts: float
    weight: float = 1.0
    op: Op = "add"
    tags: tuple[str, ...] | None = ()
    erasure: Erasure | None = None
    title: str | None = None
    available: bool | None = None
    place: Place | None = None


class TupleEvent(msgspec.Struct, gc=False, omit_defaults=True):
    """One entry of a tensor: an id for each mode, or only for the one in which it `erases`."""

    ids: tuple[str, ...]
    ts: float
    weight: float = 1.0
    erases: str = ""
    erasure: Erasure | None = None


class TextEvent(msgspec.Struct, gc=False, omit_defaults=True):
    """A document, which counts as the tensor of its word triplets; or a word that it `erases`."""

    text: str
    ts: float
    weight: float = 1.0
    erases: str = ""
    erasure: Erasure | None = None


Event = EdgeEvent | TupleEvent | TextEvent


class Exploded(msgspec.Struct, gc=False):
    """The events of one record, which are learned together. `ts` is the earliest of their times."""

    events: list[Event]
    ts: float


Decoded = Event | Exploded


def events_of(decoded: Decoded) -> list[Event]:
    return decoded.events if isinstance(decoded, Exploded) else [decoded]


def tags_apart(event: EdgeEvent) -> list[EdgeEvent]:
    """Split an `add` with tags into a `tag` and a plain `add`."""
    if event.op != "add" or not event.tags:
        return [event]
    return [replace(event, src="", weight=1.0, op="tag"), replace(event, tags=())]


def both_ways(events: Iterable[EdgeEvent]) -> list[EdgeEvent]:
    """Follow each event but a tag or a self-loop with its reverse."""
    both = []
    for event in events:
        both.append(event)
        if event.src != event.dst and event.op != "tag":
            both.append(replace(event, src=event.dst, dst=event.src, tags=()))
    return both


def first_home(event: EdgeEvent) -> str:
    """Return the id whose home applies an event, in order with that id's other events."""
    return event.dst if event.op == "merge" else event.src or event.dst


def own_fields(event: EdgeEvent) -> dict[str, object]:
    """Name an event's ids and tags as a flat record does."""
    other = "visitor" if event.op == "merge" else "dst"
    fields: dict[str, object] = {"src": event.src, other: event.dst}
    if event.tags or event.op == "tag":
        fields |= {"tags": event.tags, "title": event.title, "available": event.available}
    return {name: value for name, value in fields.items() if value is not None}


def erasing(role: str, id: str, ts: float = 0.0, erasure: Erasure | None = None) -> EdgeEvent:
    """Make the event that erases a node."""
    src, dst = (id, "") if role == "src" else ("", id)
    return EdgeEvent(src, dst, ts, op="erase", erasure=erasure)


def erasing_in(
    modes: Sequence[str], mode: str, id: str, ts: float = 0.0, erasure: Erasure | None = None
) -> TupleEvent | TextEvent:
    """Make the event that erases an id from a tensor: with no `modes`, a word."""
    if not modes:
        return TextEvent(id, ts, 1.0, mode, erasure)
    return TupleEvent(tuple(id * (one == mode) for one in modes), ts, 1.0, mode, erasure)


def nodes_of(event: Event) -> list[tuple[str, str]]:
    """List the role and id of each node that an edge event, or a tensor's erasure, names."""
    if not isinstance(event, EdgeEvent):
        return [(event.erases, event.text if isinstance(event, TextEvent) else "".join(event.ids))]
    named = ("src", event.src), ("src" if event.op == "merge" else "dst", event.dst)
    return [node for node in named if node[1]]


def erases_dst(event: Event) -> bool:
    """Say whether it is the erasure of a dst, with a record to judge other events by."""
    return event.erasure is not None and isinstance(event, EdgeEvent) and bool(event.dst)


def is_erasure(event: Event) -> bool:
    return event.op == "erase" if isinstance(event, EdgeEvent) else bool(event.erases)


def text_length(event: Event) -> int:
    """Count the characters of its ids or its text."""
    if isinstance(event, EdgeEvent):
        return sum(map(len, (event.src, event.dst, event.title or "", *(event.tags or ()))))
    return len(event.text) if isinstance(event, TextEvent) else sum(map(len, event.ids))
