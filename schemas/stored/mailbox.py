"""The records of the mailbox topic. The key says which kind the value is."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import zstandard

from edgewake.schemas.events import EdgeEvent, Event, TextEvent, TupleEvent

FORWARDED_EVENTS_KEY = b"events"
ERASURES_KEY = b"erase"  # events from `edgewake erase`, which have yet to be routed
MODEL_KEY = b"zstd"  # a message that the model encodes itself, compressed
PLAIN_MODEL_KEY = b"model"  # as format 1 sent it

# Starts every value since format 3. No earlier value starts so, and a reader of an earlier format
# fails on it: a message may reach that reader before the manifest that names the format.
MARK = b"\xc1"

EVENTS_PER_MESSAGE = 450  # under MESSAGE_BYTES even with the longest ids, but for erasures
MESSAGE_BYTES = 512 << 10

# After MARK, a tensor's events have a letter for their kind. No list in msgpack starts with one.
_LETTERS = {TupleEvent: b"t", TextEvent: b"w"}
_events = msgspec.msgpack.Decoder(list[EdgeEvent])
_by_letter = {
    b"t": msgspec.msgpack.Decoder(list[TupleEvent]),
    b"w": msgspec.msgpack.Decoder(list[TextEvent]),
}


def encode_forwarded(events: Sequence[Event], most: int = EVENTS_PER_MESSAGE) -> Iterator[bytes]:
    for start in range(0, len(events), most):
        part = events[start : start + most]
        value = MARK + _LETTERS.get(type(part[0]), b"") + msgspec.msgpack.encode(part)
        yield from [value] if len(value) < MESSAGE_BYTES else encode_forwarded(part, most // 2)


def decode_forwarded(value: bytes) -> list[Any]:
    value = value.removeprefix(MARK)
    of_tensor: Any = _by_letter.get(value[:1])
    return list(of_tensor.decode(value[1:])) if of_tensor else _events.decode(value)


def encode_message(message: bytes) -> bytes:
    return MARK + zstandard.compress(message, 1)


def decode_message(key: bytes | None, value: bytes) -> bytes:
    return value if key == PLAIN_MODEL_KEY else zstandard.decompress(value.removeprefix(MARK))
