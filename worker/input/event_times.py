"""Reads the times of the events on the input topic, and puts a time into words."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from edgewake.schemas.errors import BadRecord
from edgewake.schemas.events import events_of, is_erasure
from edgewake.schemas.settings import Settings
from edgewake.worker.input.decoders import open_decoder
from edgewake.worker.kafka.offsets import Span, read_records


def read_times(settings: Settings, spans: Mapping[int, Span]) -> Iterator[tuple[int, int, float]]:
    """Yield the partition, offset and time of each event but erasures. Raises EdgewakeError."""
    decode = open_decoder(settings)
    for message in read_records(settings, {(settings.topic, n): one for n, one in spans.items()}):
        decoded = None
        with suppress(BadRecord):
            decoded = decode(message)
        for event in events_of(decoded) if decoded else ():
            if not is_erasure(event):
                yield message.partition() or 0, message.offset() or 0, event.ts


def describe_time(ts: float) -> str:
    try:
        return datetime.fromtimestamp(ts, UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError):
        return f"{ts} s after 1970"
