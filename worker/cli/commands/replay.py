"""`edgewake replay`."""

from functools import partial
from pathlib import Path

import click
import structlog

from edgewake.schemas.settings import GROUPS, Settings
from edgewake.schemas.stored.manifest import Replay
from edgewake.worker.cli.file_argument import FILES_HELP, file_argument, read_history
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.cli.range_flags import either, event_time, moment, offsets
from edgewake.worker.input.handover import describe_handover
from edgewake.worker.input.history_plan import HistoryPlan
from edgewake.worker.input.replay_range import (
    Bound,
    Range,
    count_records,
    narrow_by_event_time,
    plan_replay,
)
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.runtime.replaying import Request, run_replay
from edgewake.worker.runtime.startup import stop_on_signals

log = structlog.get_logger()


@click.command(epilog=FILES_HELP)
@file_argument(required=False)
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
    help="Leave the events from this time on to `run`. Default for files: where they end.",
)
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
) -> None:
    """Backfill a new deployment from FILE, or from a range of the input, by default all of it.

    Run it again to resume. When it has ended, `run` with the same --name carries on from there.
    """
    start, end = either(from_offset, from_time, "from"), either(to_offset, to_time, "to")
    asked = Range(start, end, since, until)
    if not file:
        _replay_topic(settings, asked)
    elif start is None and end is None:
        _replay_files(settings, file, asked)
    else:
        raise click.UsageError("files have no offsets or Kafka timestamps; cut them by event time")


def _replay_topic(settings: Settings, asked: Range) -> None:
    request = Request(asked.describe(), partial(_plan_topic, settings, asked))
    plan = run_replay(settings, request, stop_on_signals(), show_progress("replaying"))
    if not (total := count_records(plan.starts, plan.ends)):
        hint = "--from-time and --to-time go by Kafka's timestamps, and not by the events' times"
        log.warning("the range is empty, so nothing was learned", range=plan.request, hint=hint)
    log.info("the replay is finished", name=settings.name, records=total)


def _plan_topic(settings: Settings, asked: Range, reader: OffsetReader, layout: Layout) -> Replay:
    with show_progress("searching by event time") as show:
        return narrow_by_event_time(settings, plan_replay(reader, layout, asked), show)


def _replay_files(settings: Settings, paths: tuple[Path, ...], asked: Range) -> None:
    with read_history(paths, settings) as history:
        wanted = HistoryPlan(history, asked)
        request = Request(wanted.text, wanted.plan, history)
        plan = run_replay(settings, request, stop_on_signals(), show_progress("replaying"))
    if plan.finished:
        click.echo(f"{settings.name} has learned these files already.")
        return
    click.echo(f"Replayed {wanted.describe()} into {settings.name}.")
    click.echo("\n".join(describe_handover(settings, plan.cut, wanted.last_ts)))
