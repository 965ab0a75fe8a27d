"""`edgewake replay`."""

import threading
from contextlib import closing, suppress
from datetime import UTC, datetime

import click
import structlog

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import GROUPS, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import prepare_topics
from edgewake.worker.runtime.loop import FlushFailed, Worker
from edgewake.worker.runtime.startup import open_worker, stop_on_signals
from edgewake.worker.state.backfill import Bound, describe_request, plan_replay, stored_replay
from edgewake.worker.state.committed import read_manifests
from edgewake.worker.state.positions import check_manifest

log = structlog.get_logger()


def _offsets(text: str) -> int | dict[int, int]:
    if text.isdecimal():
        return int(text)
    pairs = [pair.strip().partition(":") for pair in text.split(",")]
    if not all(partition.isdecimal() and offset.isdecimal() for partition, _, offset in pairs):
        raise click.BadParameter("give one offset, or PARTITION:OFFSET,... such as 0:120,1:97")
    offsets = {int(partition): int(offset) for partition, _, offset in pairs}
    if len(offsets) < len(pairs):
        raise click.BadParameter("a partition is named twice")
    return offsets


def _time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("give an ISO 8601 time, such as 2026-01-31T12:00Z") from None
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    if moment.timestamp() < 0:
        raise click.BadParameter("Kafka's timestamps start in 1970")
    return moment


def _either(offset: Bound, moment: Bound, side: str) -> Bound:
    if offset is not None and moment is not None:
        raise click.UsageError(f"give --{side}-offset or --{side}-time, not both")
    return moment if offset is None else offset


@click.command()
@click.option("--from-offset", type=_offsets, metavar="N|P:N,...", help="The first offset to read.")
@click.option("--from-time", type=_time, metavar="ISO", help="Start at this Kafka timestamp (UTC).")
@click.option("--to-offset", type=_offsets, metavar="N|P:N,...", help="Stop before this offset.")
@click.option(
    "--to-time", type=_time, metavar="ISO", help="Stop before this Kafka timestamp (UTC)."
)
@with_settings(*GROUPS)
def replay(
    settings: Settings, from_offset: Bound, from_time: Bound, to_offset: Bound, to_time: Bound
) -> None:
    """Backfill a new deployment from a range of the input, by default all of it.

    Run it again to resume. When it has ended, `run` with the same --name carries on from there.
    """
    start, end = _either(from_offset, from_time, "from"), _either(to_offset, to_time, "to")
    stop = stop_on_signals()
    admin = make_admin(settings)
    layout = prepare_topics(admin, settings)
    manifests = read_manifests(settings, layout.shards)
    plan = stored_replay(manifests, settings.name, describe_request(start, end))
    for manifest in manifests.values():
        check_manifest(manifest, settings, layout)
    if plan is None:
        with closing(OffsetReader(settings)) as reader:
            plan = plan_replay(reader, layout, start, end)
    total = sum(plan.ends.values()) - sum(plan.starts.values())
    if not plan.finished:
        # A static member would keep the shards from `run` for a session after it has ended.
        dynamic = settings.model_copy(update={"instance_id": None})
        with open_worker(dynamic, layout, admin, plan) as worker:
            _replay_to_end(worker, total, stop)
    log.info("the replay is finished", name=settings.name, records=total)


def _replay_to_end(worker: Worker, total: int, stop: threading.Event) -> None:
    with show_progress("replaying") as update:
        while not (worker.task and not worker.task.replaying):
            if stop.is_set():
                worker.flush()
                raise EdgewakeError("the replay was interrupted; the same command resumes it")
            worker.step()
            if worker.task:
                left = worker.task.feed.lag()
                update(total - left, total)
                if not left:
                    with suppress(FlushFailed):  # the next steps restore and try again
                        worker.flush()
