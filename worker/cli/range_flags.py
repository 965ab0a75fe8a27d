"""Reads the flags that give offsets and times."""

from datetime import UTC, datetime

import click

from edgewake.worker.input.replay_range import Bound

LATEST_TIME = 1e11  # seconds; a larger number is most likely in milliseconds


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


def either(offset: Bound, time: Bound, side: str) -> Bound:
    if offset is not None and time is not None:
        raise click.UsageError(f"give --{side}-offset or --{side}-time, not both")
    return time if offset is None else offset


def event_time(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return moment(text).timestamp()
    if not 0 <= seconds < LATEST_TIME:
        raise click.BadParameter("give seconds since 1970, or an ISO 8601 time")
    return seconds
