"""The worker's own state records: each shard's manifest, and forwarded events."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import msgspec

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent, Event
from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.schemas.settings.output import OutputSettings

FORMAT = 1

MANIFEST_KEY = b"\0head"
FORWARDED_EVENTS_KEY = b"events"
ROW_DELTAS_KEY = b"model"

# Settings under which stored state, or what was published from it, would mean something else.
FIXED_SETTINGS = (
    *("topic", "model", "seed", "preset", "undirected", "modes", "rank"),
    *OutputSettings.model_fields,
)

EVENTS_PER_MESSAGE = 450  # under 512 KiB even with the longest ids


class Replay(msgspec.Struct, frozen=True):
    """A backfill's range: as the user asked for it, and as offsets by input partition."""

    request: str
    starts: dict[int, int]
    ends: dict[int, int]
    finished: bool = False


class RecordCounts(msgspec.Struct, frozen=True):
    """What became of input records."""

    events: int = 0
    skipped: int = 0
    dead_letters: int = 0

    def __add__(self, other: "RecordCounts") -> "RecordCounts":
        return RecordCounts(
            self.events + other.events,
            self.skipped + other.skipped,
            self.dead_letters + other.dead_letters,
        )


class ShardManifest(msgspec.Struct, frozen=True, kw_only=True):
    """Where a shard stands. Every commit writes one for each shard that its worker owns.

    A worker adds its `record_counts` to its lowest shard, so only their sum has meaning.
    """

    format: int = FORMAT
    settings: dict[str, Any]
    shards: int
    topic_ids: dict[str, str]
    owned: tuple[int, ...]
    epoch: int
    commit: int
    positions: dict[int, int]
    mailbox_position: int = msgspec.field(name="mail_position")
    behind: bool
    record_counts: RecordCounts = msgspec.field(name="tally")
    replay: Replay | None


def encode_manifest(manifest: ShardManifest) -> bytes:
    return bytes(msgpack.packb(msgspec.to_builtins(manifest)))


def decode_manifest(value: bytes) -> ShardManifest:
    """Raises EdgewakeError for a format that this release does not know."""
    try:
        fields = msgpack.unpackb(value, strict_map_key=False)
        if (version := fields["format"]) != FORMAT:
            raise EdgewakeError(
                f"the state has format {version} and this release reads format {FORMAT}; "
                "run the release that wrote it, or a later one"
            )
        return msgspec.convert(fields, ShardManifest)
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        raise EdgewakeError(
            f"the state holds a record that edgewake did not write ({error}); use another `name`"
        ) from None


def stored_settings(settings: Settings) -> dict[str, Any]:
    """The settings that a manifest records: enough to load the model without any others."""
    return settings.model_dump(mode="json", include={*FIXED_SETTINGS, *ModelSettings.model_fields})


def check_settings(manifest: ShardManifest, settings: Settings) -> None:
    """Raise EdgewakeError if the state was made with other fixed settings."""
    given = stored_settings(settings)
    for name in FIXED_SETTINGS:
        if manifest.settings[name] != given[name]:
            raise EdgewakeError(
                f"deployment {settings.name} was made with {name}={manifest.settings[name]!r}, not "
                f"{given[name]!r}; set it back, or backfill under a new `name`"
            )


def encode_forwarded(events: Sequence[Event]) -> Iterator[bytes]:
    for start in range(0, len(events), EVENTS_PER_MESSAGE):
        yield msgspec.msgpack.encode(events[start : start + EVENTS_PER_MESSAGE])


decode_forwarded = msgspec.msgpack.Decoder(list[EdgeEvent]).decode
