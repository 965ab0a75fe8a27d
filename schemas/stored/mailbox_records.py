"""The records of the mailbox topic. The key says which kind the value is."""

from collections.abc import Iterator, Sequence

import msgspec
import zstandard

from edgewake.schemas.events import EdgeEvent, Event

FORWARDED_EVENTS_KEY = b"events"
ERASURES_KEY = b"erase"  # events from `edgewake erase`, which have yet to be routed
ROW_DELTAS_KEY = b"zstd"  # a message that the model encodes itself, compressed
PLAIN_ROW_DELTAS_KEY = b"model"  # as format 1 sent it

EVENTS_PER_MESSAGE = 450  # under 512 KiB even with the longest ids


def encode_forwarded(events: Sequence[Event]) -> Iterator[bytes]:
    for start in range(0, len(events), EVENTS_PER_MESSAGE):
        yield msgspec.msgpack.encode(events[start : start + EVENTS_PER_MESSAGE])


def encode_row_deltas(message: bytes) -> bytes:
    return zstandard.compress(message, 1)


def decode_row_deltas(key: bytes | None, value: bytes) -> bytes:
    return value if key == PLAIN_ROW_DELTAS_KEY else zstandard.decompress(value)


decode_forwarded = msgspec.msgpack.Decoder(list[EdgeEvent]).decode
