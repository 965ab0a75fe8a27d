"""The records of the mailbox topic. The key says which of two kinds the value is."""

from collections.abc import Iterator, Sequence

import msgspec

from edgewake.schemas.events import EdgeEvent, Event

FORWARDED_EVENTS_KEY = b"events"
ROW_DELTAS_KEY = b"model"  # the model encodes these values itself

EVENTS_PER_MESSAGE = 450  # under 512 KiB even with the longest ids


def encode_forwarded(events: Sequence[Event]) -> Iterator[bytes]:
    for start in range(0, len(events), EVENTS_PER_MESSAGE):
        yield msgspec.msgpack.encode(events[start : start + EVENTS_PER_MESSAGE])


decode_forwarded = msgspec.msgpack.Decoder(list[EdgeEvent]).decode
