"""A shard's manifest: where it stands in its topics, and the settings that made its state."""

from collections.abc import Iterable
from typing import Any

import msgpack
import msgspec

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.schemas.settings.output import OutputSettings
from edgewake.schemas.stored.migrations import FORMAT, upgrade_manifest

MANIFEST_KEY = b"\0head"

# Settings under which stored state, or what was published from it, would mean something else.
FIXED_SETTINGS = (
    *("topic", "model", "seed", "preset", "dim", "undirected", "modes", "rank"),
    *OutputSettings.model_fields,
)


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

    `format` is the one that it was stored in; its other fields are always read as today's.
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
    proven_mapping: str | msgspec.UnsetType = msgspec.UNSET  # the first release stored none
    record_counts: RecordCounts = msgspec.field(name="tally")
    replay: Replay | None


def encode_manifest(manifest: ShardManifest) -> bytes:
    return bytes(msgpack.packb(msgspec.to_builtins(manifest)))


def decode_manifest(value: bytes) -> ShardManifest:
    """Read a manifest of this release or an earlier one. Raises EdgewakeError for any other."""
    try:
        fields = msgpack.unpackb(value, strict_map_key=False)
        return msgspec.convert(upgrade_manifest(fields), ShardManifest)
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        raise EdgewakeError(
            f"the state holds a record that edgewake did not write ({error}); use another `name`"
        ) from None


def is_upgrade(manifests: Iterable[ShardManifest]) -> bool:
    """Say whether there is state, and the next commit would be its first in today's format."""
    return max((manifest.format for manifest in manifests), default=FORMAT) < FORMAT


def stored_settings(settings: Settings) -> dict[str, Any]:
    """The settings that a manifest records: enough to load the model without any others."""
    names = {*FIXED_SETTINGS, *ModelSettings.model_fields}
    return settings.model_dump(mode="json", include=names) | {"dim": settings.edge_dim()}


def check_settings(manifest: ShardManifest, settings: Settings) -> None:
    """Raise EdgewakeError if the state was made with other fixed settings."""
    given = stored_settings(settings)
    for name in FIXED_SETTINGS:
        if manifest.settings[name] != given[name]:
            raise EdgewakeError(
                f"deployment {settings.name} was made with {name}={manifest.settings[name]!r}, not "
                f"{given[name]!r}; set it back, or backfill under a new `name`"
            )
