"""Events as the models take them, after mapping and checking."""

from typing import Literal

import msgspec

Op = Literal["add", "remove", "erase"]

MAX_ID_BYTES = 512


class EdgeEvent(msgspec.Struct, array_like=True, gc=False):
    """A change to one edge. An `erase` names one node, and its other end is empty."""

    src: str
    dst: str
    ts: float
    weight: float = 1.0
    op: Op = "add"


class TupleEvent(msgspec.Struct, gc=False):
    """One entry of a tensor: an id for each mode."""

    ids: tuple[str, ...]
    ts: float
    weight: float = 1.0


class TextEvent(msgspec.Struct, gc=False):
    """A document, which counts as the tensor of its word triplets."""

    text: str
    ts: float
    weight: float = 1.0


Event = EdgeEvent | TupleEvent | TextEvent


class Exploded(msgspec.Struct, gc=False):
    """The events of one record, which are learned together. `ts` is the earliest of their times."""

    events: list[Event]
    ts: float


Decoded = Event | Exploded


def events_of(decoded: Decoded) -> list[Event]:
    return decoded.events if isinstance(decoded, Exploded) else [decoded]


def is_erasure(event: Event) -> bool:
    return isinstance(event, EdgeEvent) and event.op == "erase"


def text_length(event: Event) -> int:
    """Count the characters of its ids or its text."""
    if isinstance(event, EdgeEvent):
        return len(event.src) + len(event.dst)
    return len(event.text) if isinstance(event, TextEvent) else sum(map(len, event.ids))
