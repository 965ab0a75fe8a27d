"""`edgewake replay` and `restore`, which fill a new deployment: with events, or from a snapshot."""

import math
import shlex
from collections import deque
from contextlib import closing
from datetime import UTC, date, datetime
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import msgspec
import structlog
import webencodings
from msgspec.structs import replace
from pydantic import ValidationError

from edgewake.core.snapshots import BadSnapshot, SnapshotFile
from edgewake.schemas.erasures import Erasure
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import GROUPS, Settings
from edgewake.schemas.stored import NO_TOPIC_ID
from edgewake.schemas.stored.manifest import (
    FIXED_MODEL_SETTINGS,
    Cut,
    Replay,
    decode_origin,
    stored_settings,
)
from edgewake.worker.backfill import (
    Backfill,
    Bound,
    Range,
    count_records,
    describe_time,
    narrow_by_event_time,
    plan_replay,
)
from edgewake.worker.kafka.clients import stop_on_signals
from edgewake.worker.kafka.offsets import OffsetReader, Span
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.running import Request, run_replay
from edgewake.worker.store.erasure_list import read_list
from edgewake.worker.tools.cli.options import EVENT_FILES, EXISTING_FILE, FILES_HELP, with_settings
from edgewake.worker.tools.files.handover import Handover, TopicCopy, describe_gap, describe_start
from edgewake.worker.tools.files.history import Sorter, read_history
from edgewake.worker.tools.terminal import printable, show_progress

log = structlog.get_logger()

LATEST_TIME = 1e11  # seconds; a larger number is most likely in milliseconds
LIBRARY_ONLY = {"optimizer": "second", "step_size": None}  # keywords, with what a worker uses
# Secrets, and what belongs to one process or one start.
NOT_FOR_RUN = {"kafka", "registry_auth", "instance_id", "http", "accept_gap", "republish"}
NOT_FOR_RUN |= {"shards", "publish_lists"}  # which the deployment keeps


def offsets(text: str) -> int | dict[int, int]:
    if text.isdecimal():
        return int(text)
    pairs = [pair.strip().partition(":") for pair in text.split(",")]
    if not all(partition.isdecimal() and offset.isdecimal() for partition, _, offset in pairs):
        raise click.BadParameter("give one offset, or PARTITION:OFFSET,... such as 0:120,1:97")
    by_partition = {int(partition): int(offset) for partition, _, offset in pairs}
    if len(by_partition) < len(pairs):
        raise click.BadParameter("a partition is named twice")
    return by_partition


def moment(text: str) -> datetime:
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("give an ISO 8601 time, such as 2026-01-31T12:00Z") from None
    given = given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    if given.timestamp() < 0:
        raise click.BadParameter("times start in 1970")
    return given


def event_time(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return moment(text).timestamp()
    if not 0 <= seconds < LATEST_TIME:
        raise click.BadParameter("give seconds since 1970, or an ISO 8601 time")
    return seconds


def _read_erasures(_: click.Context, _option: object, path: Path | None) -> list[Erasure] | None:
    if path is None:
        return None
    try:
        text = webencodings.decode(path.read_bytes(), "utf-8", "strict")[0]
        return msgspec.json.Decoder(Erasure).decode_lines(text)
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        raise EdgewakeError(f"{path} is not a file from `edgewake erasures`: {error}") from None


erasures_option = click.option(
    "--erasures",
    "exported",
    type=EXISTING_FILE,
    callback=_read_erasures,
    help="A file from `edgewake erasures`, if the input's list of them is out of reach.",
)


@click.command(epilog=FILES_HELP)
@click.argument("file", nargs=-1, type=EVENT_FILES)
@click.option("--from-offset", type=offsets, metavar="N|P:N,...", help="The first offset to read.")
@click.option(
    "--from-time", type=moment, metavar="ISO", help="Start at this Kafka timestamp (UTC)."
)
@click.option("--to-offset", type=offsets, metavar="N|P:N,...", help="Stop before this offset.")
@click.option(
    "--to-time", type=moment, metavar="ISO", help="Stop before this Kafka timestamp (UTC)."
)
@click.option(
    "--from-event-time", "since", type=event_time, metavar="TIME", help="Learn no earlier event."
)
@click.option(
    "--cut",
    "--to-event-time",
    "until",
    type=event_time,
    metavar="TIME",
    help="Leave the events from this time on to `run`.",
)
@erasures_option
@with_settings(*GROUPS)
def replay(
    settings: Settings,
    file: tuple[Path, ...],
    from_offset: Bound,
    from_time: Bound,
    to_offset: Bound,
    to_time: Bound,
    since: float | None,
    until: float | None,
    exported: list[Erasure] | None,
) -> None:
    """Backfill a new deployment from FILE, or from a range of the input, by default all of it.

    Run it again to resume. When it has ended, `run` with the same --name carries on from there.
    """
    for side, offset, time in (("from", from_offset, from_time), ("to", to_offset, to_time)):
        if offset is not None and time is not None:
            raise click.UsageError(f"give --{side}-offset or --{side}-time, not both")
    start, end = from_time or from_offset, to_time or to_offset
    asked = Range(start, end, since, until)
    if not file:
        _replay_topic(settings, asked, exported or [])
    elif start is None and end is None:
        _replay_files(settings, file, asked, exported or [])
    else:
        raise click.UsageError("files have no offsets or Kafka timestamps; cut them by event time")


def _fill(settings: Settings, request: Request, job: str) -> Replay:
    return run_replay(settings, request, stop_on_signals(), show_progress(job))


def _replay_topic(settings: Settings, asked: Range, exported: list[Erasure]) -> None:
    def prepare(reader: OffsetReader, layout: Layout, stored: Replay | None) -> Backfill:
        with show_progress("searching by event time") as show:
            if stored is None:
                stored = narrow_by_event_time(settings, plan_replay(reader, layout, asked), show)
        return Backfill(stored, erasures=exported)

    plan = _fill(settings, Request(asked.describe(), prepare), "replaying")
    if not (total := count_records(plan.starts, plan.ends)):
        hint = "--from-time and --to-time go by Kafka's timestamps, and not by the events' times"
        log.warning("the range is empty, so nothing was learned", range=plan.request, hint=hint)
    log.info("the replay is finished", name=settings.name, records=total)


def _replay_files(
    settings: Settings, paths: tuple[Path, ...], asked: Range, exported: list[Erasure]
) -> None:
    with read_history(paths, settings, sort=False) as files:
        handover = Handover(files, asked, exported)
        plan = _fill(settings, Request(handover.text, handover.prepare), "replaying")
    if plan.finished:
        click.echo(f"{settings.name} has learned these files already.")
    else:
        click.echo("\n".join([f"Replayed the files into {settings.name}.", *handover.notes]))


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.option(
    "--cut",
    type=event_time,
    metavar="TIME",
    help="On another topic, `run` learns the events from this time on.",
)
@erasures_option
@with_settings(*GROUPS)
def restore(
    settings: Settings, file: Path, cut: float | None, exported: list[Erasure] | None
) -> None:
    """Make a new deployment from a snapshot, and publish every vector.

    FILE comes from `backup`, or from a model's `save`. Settings default to those that it holds.
    """
    try:
        with closing(SnapshotFile(file)) as snapshot:
            wanted = SnapshotPlan(snapshot, settings, cut, exported)
            settings = wanted.settings
            plan = _fill(settings, Request(wanted.text, wanted.prepare), "publishing")
    except BadSnapshot as error:
        raise EdgewakeError(str(error)) from None
    if plan.finished:
        click.echo(f"{settings.name} was restored from this snapshot already.")
        return
    flags = [part for one in wanted.needed_settings().items() for part in _flags(*one)]
    click.echo(f"Restored {settings.name}, and published every vector.")
    click.echo("\n".join(wanted.notes))
    click.echo("No snapshot holds input settings or secrets, so `run` needs yours as well.")
    click.echo(printable(f"Give it these settings: {shlex.join(flags)}"))


def _flags(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, dict):
        return [part for key, one in value.items() for part in (flag, f"{key}={one}")]
    if value is True:
        return [flag]
    return [flag, ",".join(value) if isinstance(value, list) else str(value)]


class SnapshotPlan:
    """`settings` are the given ones over the snapshot's. `text` tells it from other replays, and
    `notes` are for the user once it has ended. `exported` is a list of erasures, if one was given.

    It reads the whole file first. Raises BadSnapshot or EdgewakeError.
    """

    def __init__(
        self, file: SnapshotFile, given: Settings, cut: float | None, exported: list[Erasure] | None
    ) -> None:
        self._file, self._cut, self._exported = file, cut, exported
        self._origin = decode_origin(file.header.deployment)
        self.settings = self._merge(given)
        self.text = f"of a snapshot with the hash {file.fingerprint()[:16]}"
        self.text += Range(until=cut).describe_times()
        self.notes: list[str] = []
        deque(chain(file.records(), file.erasures()), maxlen=0)

    def prepare(self, reader: OffsetReader, layout: Layout, stored: Replay | None) -> Backfill:
        """Go on from the snapshot's offsets in the topic that it read, and else from a time.

        Blocks while it looks for erasures in what `run` will read.
        """
        origin, topic = self._origin, layout.topics.input
        plan = Replay(self.text, {}, {})
        if origin:
            plan = replace(plan, inherited=origin.record_counts)
        if (same := self._read_this_topic(layout)) and origin:
            plan = replace(plan, starts=origin.positions, ends=origin.positions, cut=origin.cut)
            self.notes.append(f"`edgewake run` will go on from the snapshot's offsets in {topic}.")
        found = reader.spans((topic, number) for number in range(layout.input_partitions))
        spans = {
            n: Span(max(start, plan.starts.get(n, 0)), end)
            for (_, n), (start, end) in found.items()
        }

        with TemporaryDirectory(prefix="edgewake-") as folder:
            copy = TopicCopy(self.settings, spans, Path(folder))
            with Sorter(Path(folder), copy.events, copy.size) as sorter:
                if copy.events:
                    sorter.add_table("topic", copy.file)
                if not same:
                    cut = stored.cut if stored else self._choose_cut(sorter, copy, spans)
                    plan, last_ts = replace(plan, cut=cut), self._file.header.last_ts
                    self.notes.append(describe_start(topic, cut))
                    self.notes += describe_gap(last_ts, copy.complete_from(sorter), self._cut)
                erasures = copy.erasures(sorter, layout.topic_ids[topic])
        return Backfill(stored or plan, None, self._file, erasures + self._listed_elsewhere(same))

    def needed_settings(self) -> dict[str, Any]:
        """Return the settings that `run` must be given to go on alike, as they are not defaults."""
        model = Settings(model=self.settings.model, preset=self.settings.preset)
        own, defaults = (
            one.model_dump(mode="json", exclude=NOT_FOR_RUN) | stored_settings(one)
            for one in (self.settings, model)
        )
        defaults |= Settings().model_dump(include={"model", "preset"}) | {"name": None}
        return {name: value for name, value in own.items() if value != defaults[name]}

    def _read_this_topic(self, layout: Layout) -> bool:
        origin, topic = self._origin, layout.topics.input
        if not origin or self._file.header.settings["topic"] != topic:
            return False
        if not layout.has(topic, origin.topic_id):
            return False
        if self._cut is not None and NO_TOPIC_ID not in (origin.topic_id, layout.topic_ids[topic]):
            raise EdgewakeError("the snapshot has its offsets in this topic; leave --cut out")
        return self._cut is None

    def _choose_cut(self, sorter: Sorter, copy: TopicCopy, spans: dict[int, Span]) -> Cut | None:
        """A snapshot does not say which events it has, and its latest time may be a stray one."""
        last_ts = self._file.header.last_ts
        if self._cut is not None:
            return Cut(self._cut, {number: span.end for number, span in spans.items()})
        if last_ts is None:
            return None
        suggested = f"such as --cut {math.nextafter(last_ts, math.inf)!r}"
        latest = f"the snapshot's latest event, of {describe_time(last_ts)}"
        if copy.bad > copy.events:
            raise EdgewakeError(
                f"most records of {self.settings.topic} are no events, so they cannot be compared "
                f"with {latest}; give the input settings, or the time from which the topic counts, "
                f"{suggested}"
            )
        sql = "SELECT count(*), min(ts) FROM topic WHERE op <> 'erase' AND ts <= ?"
        [[count, first_ts]] = sorter.query(sql, last_ts) if copy.events else [[0, 0]]
        if count:
            raise EdgewakeError(
                f"{count:,} events of {self.settings.topic}, from {describe_time(first_ts)} on, "
                f"are no later than {latest}, and it may have learned them; give the time from "
                f"which the topic counts, {suggested}, or --cut 0 to learn them all"
            )
        return None

    def _listed_elsewhere(self, same_topic: bool) -> list[Erasure]:
        """Return the erasures of the input that the snapshot read, or say that they are unknown."""
        read = self._file.header.settings.get("topic")
        listed = read_list(self.settings.model_copy(update={"topic": read})) if read else []
        # With no list, only the very same topic shows that this is the cluster that would have it.
        reached = listed or (same_topic and listed is not None)
        if read and self._exported is None and not reached:
            written = self._file.written_on()
            self.notes.append(
                f"No list of erasures of {read} was found. The backup is of {written}, "
                f"{(date.today() - written).days} days ago: nodes that were erased since then are "
                "back. Erase them again, or restore anew with --erasures."
            )
        return [*(listed or ()), *(self._exported or ())]

    def _merge(self, given: Settings) -> Settings:
        header, path = self._file.header, self._file.path
        stored: dict[str, Any] = {"model": header.model} | header.settings
        for name, value in LIBRARY_ONLY.items():
            if (own := stored.pop(name, value)) != value:
                raise EdgewakeError(f"{path} has {name}={own!r}, which no worker can run")
        chosen = {name: getattr(given, name) for name in given.model_fields_set}
        if origin := self._origin:
            stored |= {"shards": origin.shards, "publish_seen": origin.publish_seen}
            same_format = (stored | chosen).get("output_format") == stored.get("output_format")
            if same_format or not origin.publish_lists:  # or else the new format's default holds
                stored["publish_lists"] = origin.publish_lists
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
