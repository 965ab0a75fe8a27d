"""Plans a new deployment from a snapshot: its settings, and where it goes on in the input."""

from collections import deque
from typing import Any

from pydantic import ValidationError

from edgewake.core.snapshots import SnapshotFile
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    FIXED_MODEL_SETTINGS,
    RecordCounts,
    Replay,
    stored_settings,
)
from edgewake.schemas.stored.snapshot_origin import decode_origin
from edgewake.worker.input.handover import choose_cut
from edgewake.worker.input.replay_range import Range
from edgewake.worker.kafka.clients import make_lazy_admin
from edgewake.worker.kafka.offsets import OffsetReader, read_records
from edgewake.worker.kafka.topics import Layout, describe

LIBRARY_ONLY = {"optimizer": "second", "step_size": None}  # keywords, with what a worker uses


class SnapshotPlan:
    """`settings` are the given ones over the snapshot's. `text` tells it from other replays.

    It reads the whole file first. Raises BadSnapshot or EdgewakeError.
    """

    def __init__(self, file: SnapshotFile, given: Settings, cut: float | None) -> None:
        self._file, self._cut = file, cut
        self._origin = decode_origin(file.header.deployment)
        self.settings = self._merge(given)
        self.text = f"of a snapshot with the hash {file.fingerprint()[:16]}"
        self.text += Range(until=cut).describe_times()
        deque(file.records(), maxlen=0)

    def plan(self, reader: OffsetReader, layout: Layout) -> Replay:
        """Go on from the snapshot's offsets in the topic that it read, and else from a time."""
        self._refuse_used_output(reader, layout)
        origin = self._origin
        counts = origin.record_counts if origin else RecordCounts()
        if origin and origin.topic_id == layout.topic_ids[layout.topics.input]:
            if self._cut is not None:
                raise EdgewakeError("the snapshot has its offsets in this topic; leave --cut out")
            at = origin.positions
            return Replay(self.text, at, at, cut=origin.cut, inherited=counts)
        cut = choose_cut(reader, layout, self._cut, self._file.header.last_ts)
        return Replay(self.text, {}, {}, cut=cut, inherited=counts)

    def _merge(self, given: Settings) -> Settings:
        header, path = self._file.header, self._file.path
        stored: dict[str, Any] = {"model": header.model} | header.settings
        for name, value in LIBRARY_ONLY.items():
            if (own := stored.pop(name, value)) != value:
                raise EdgewakeError(f"{path} has {name}={own!r}, which no worker can run")
        if self._origin:
            stored["shards"] = self._origin.shards
        chosen = {name: getattr(given, name) for name in given.model_fields_set}
        for name in chosen.keys() & stored.keys() & set(FIXED_MODEL_SETTINGS):
            if chosen[name] != stored[name]:
                raise EdgewakeError(
                    f"{path} was made with {name}={stored[name]!r}, not {chosen[name]!r}; "
                    "leave that setting out"
                )
        try:
            return Settings(**stored | chosen)
        except ValidationError as error:
            field, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
            raise EdgewakeError(f"the setting `{field}` does not fit {path}: {cause}") from None

    def needed_settings(self) -> dict[str, Any]:
        """Return the settings that `run` must be given to go on alike, as they are not defaults."""
        own = stored_settings(self.settings)
        defaults = stored_settings(Settings(model=own["model"], preset=own["preset"]))
        defaults |= Settings().model_dump(include={"model", "preset"})
        return {name: value for name, value in own.items() if value != defaults[name]}

    def _refuse_used_output(self, reader: OffsetReader, layout: Layout) -> None:
        found = describe(make_lazy_admin(self.settings), layout.topics.outputs)
        spans = reader.spans((name, one.id) for name in found for one in found[name].partitions)
        for message in read_records(self.settings, spans):
            raise EdgewakeError(
                f"the output topic {message.topic()} holds records, which a restore would not "
                "replace; delete it, or give another `output_topic`"
            )
