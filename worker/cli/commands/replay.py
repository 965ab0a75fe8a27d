"""`edgewake replay`."""

from datetime import UTC, datetime

import click
import structlog

from edgewake.schemas.settings import GROUPS, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.runtime.replaying import run_replay
from edgewake.worker.runtime.startup import stop_on_signals
from edgewake.worker.state.backfill import Bound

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
    total = run_replay(settings, start, end, stop_on_signals(), show_progress("replaying"))
    log.info("the replay is finished", name=settings.name, records=total)
