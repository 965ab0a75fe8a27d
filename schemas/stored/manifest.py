"""A shard's manifest: where it stands in its topics, and the settings that made its state."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgpack
import msgspec

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import ModelSettings, OutputSettings, Settings
from edgewake.schemas.stored.migrations import FORMAT, upgrade_manifest

MANIFEST_KEY = b"\0head"

# Settings under which stored state, or what was published from it, would mean something else.
FIXED_MODEL_SETTINGS = ("model", "seed", "preset", "dim", "undirected", "modes", "rank")
FIXED_SETTINGS = ("topic", *FIXED_MODEL_SETTINGS, *OutputSettings.model_fields)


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

    def __neg__(self) -> "RecordCounts":
        return RecordCounts(-self.events, -self.skipped, -self.dead_letters)


class Cut(msgspec.Struct, frozen=True):
    """Says which input a backfill has learned already, so that `run` passes over it.

    That is each event below the offsets `ends` whose time is before `time`, or equal to it with
    its hash among `ties`, which only format 2 stored.
    """

    time: float
    ends: dict[int, int]
    ties: tuple[int, ...] = ()


class Replay(msgspec.Struct, frozen=True, omit_defaults=True):
    """A backfill's range: as the user asked for it, and as offsets by input partition.

    Within it, only events from `since` to before `until` are learned. `run` then goes on
    from `resume`, if that is given. The counts start at `inherited`, such as those of a snapshot.
    Beside files, `topic_hash` tells the range's records from others.
    """

    request: str
    starts: dict[int, int]
    ends: dict[int, int]
    finished: bool = False
    since: float | None = None
    until: float | None = None
    cut: Cut | None = None
    resume: dict[int, int] | None = None
    inherited: RecordCounts = RecordCounts()
    topic_hash: str = ""


class Blocks(msgspec.Struct, frozen=True, array_like=True):
    """The blocks of one partition, from the last full checkpoint to the last partial one.

    They are numbered from `first` to before `end`, and lie at or after `offset`. Number 0 stands
    for the records of format 1. `size` is their bytes, and `full_size` those of the largest one.
    """

    first: int = 1
    end: int = 1
    offset: int = 0
    size: int = 0
    full_size: int = 0

    @property
    def numbers(self) -> range:
        return range(max(self.first, 1), self.end)

    @property
    def over_format_1(self) -> bool:
        return self.first == 0


class Journal(msgspec.Struct, frozen=True, array_like=True):
    """The journal's records since the last checkpoint, and the CPU seconds that they take to run.

    While it is open, shard 0's manifest speaks for all, and the others only point to it.
    """

    first: int = 0
    end: int = 0
    seconds: float = 0.0
    is_open: bool = False

    @property
    def numbers(self) -> range:
        return range(self.first, self.end)


class Output(msgspec.Struct, frozen=True, array_like=True):
    """An output topic that the deployment has claimed, and the partitions that its keys go to."""

    topic_id: str
    partitions: int


class ShardManifest(msgspec.Struct, frozen=True, kw_only=True):
    """Where a shard stands. A commit that completes a checkpoint writes one for each owned shard.

    `format` is the one that it was stored in; its other fields are always read as today's.
    A worker puts its `record_counts` and `counts` in its lowest shard, so only sums have meaning.
    `erased_at` is the time of the oldest erasure that no full checkpoint has followed.
    `published_seen` is the `publish_seen` of all its src on the output. It is None while they
    differ in that, or in `publish_lists`, which stays as it is until the setting is given.
    `erasures_checked` is false until `run` has applied what was erased since a backfill began.
    """

    format: int = FORMAT
    settings: dict[str, Any]
    shards: int
    topic_ids: dict[str, str]
    owned: tuple[int, ...]
    epoch: int
    writer: int = 0  # random for each task, so that it knows its own commit
    commit: int
    positions: dict[int, int]
    mailbox_position: int = msgspec.field(name="mail_position")
    behind: bool
    proven_mapping: str | msgspec.UnsetType = msgspec.UNSET  # the first release stored none
    record_counts: RecordCounts = msgspec.field(name="tally")
    replay: Replay | None
    private: Blocks = Blocks()
    shared: Blocks = Blocks()
    journal: Journal = Journal()
    erased_at: float | None = None
    counts: dict[str, int] = {}
    published_seen: int | None = 0
    publish_lists: bool = False
    outputs: dict[str, Output] = {}
    erasures_checked: bool = True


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


def decode_manifests(values: Mapping[int, bytes | None]) -> dict[int, ShardManifest]:
    """Read manifests by shard. Each then says where its shard stands, also in an open journal."""
    manifests = {shard: decode_manifest(value) for shard, value in sorted(values.items()) if value}
    lead = manifests.get(0)
    if lead is None or not lead.journal.is_open:
        return manifests
    return {
        shard: msgspec.structs.replace(
            own,
            settings=lead.settings,
            topic_ids=lead.topic_ids,
            positions=positions_of(lead.positions, shard, lead.shards),
            behind=lead.behind,
            proven_mapping=lead.proven_mapping,
            replay=lead.replay,
            published_seen=lead.published_seen,
            publish_lists=lead.publish_lists,
            outputs=lead.outputs,
            erasures_checked=lead.erasures_checked,
        )
        for shard, own in manifests.items()
    }


def positions_of(positions: Mapping[int, int], shard: int, shards: int) -> dict[int, int]:
    """Keep the positions in the input partitions that a shard's owner reads."""
    return {number: at for number, at in positions.items() if number % shards == shard}


def is_upgrade(manifests: Iterable[ShardManifest]) -> bool:
    """Say whether there is state, and the next commit would be its first in today's format."""
    return max((manifest.format for manifest in manifests), default=FORMAT) < FORMAT


def stored_settings(settings: Settings) -> dict[str, Any]:
    """The settings that a manifest records: enough to load the model without any others."""
    names = {*FIXED_SETTINGS, *ModelSettings.model_fields}
    return settings.model_dump(mode="json", include=names) | {"dim": settings.edge_dim()}


def recorded_settings(manifest: ShardManifest, given: Settings) -> Settings:
    """The given settings, with those that the manifest records laid over them."""
    return given.model_copy(update=manifest.settings)


def check_settings(manifest: ShardManifest, settings: Settings) -> None:
    """Raise EdgewakeError if the state was made with other fixed settings."""
    given = stored_settings(settings)
    for name in FIXED_SETTINGS:
        if manifest.settings[name] != given[name]:
            raise EdgewakeError(
                f"deployment {settings.name} was made with {name}={manifest.settings[name]!r}, not "
                f"{given[name]!r}; set it back, or backfill under a new `name`"
            )


class Origin(msgspec.Struct, frozen=True):
    """The `deployment` of a snapshot's header. `positions` hold only for that very topic."""

    shards: int
    topic_id: str
    positions: dict[int, int]
    cut: Cut | None
    record_counts: RecordCounts
    publish_seen: int = 0
    publish_lists: bool = False


def encode_origin(origin: Origin) -> dict[str, Any]:
    return dict(msgspec.to_builtins(origin, str_keys=True))


def decode_origin(fields: dict[str, Any] | None) -> Origin | None:
    return msgspec.convert(fields, Origin, str_keys=True) if fields else None
