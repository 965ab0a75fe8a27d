"""The cut between what a deployment learns from files or a snapshot, and from its topic."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import Cut
from edgewake.worker.input.event_times import describe_time, read_times
from edgewake.worker.input.time_filters import event_hash
from edgewake.worker.kafka.offsets import OffsetReader, Span
from edgewake.worker.kafka.topics import Layout

MOST_TIES = 1_000  # each is in every manifest, until the workers have passed the cut
FIRST_RECORDS = 200  # of a partition, whose earliest event is taken as its start
CLOCK_SKEW = 300.0


def choose_cut(
    reader: OffsetReader, layout: Layout, given: float | None, last_ts: float | None
) -> Cut | None:
    """Cut at the given time, or else just after `last_ts`. An empty topic needs no cut."""
    topic = layout.topics.input
    spans = reader.spans((topic, number) for number in range(layout.input_partitions))
    ends = {number: span.end for (_, number), span in spans.items() if span.start < span.end}
    if given is not None and ends:
        return Cut(given, ends)
    if last_ts is None or not ends:
        return None
    if last_ts > time.time() + CLOCK_SKEW:
        raise EdgewakeError(
            f"the latest event is dated {describe_time(last_ts)}, in the future, so all that is on "
            f"{topic} would be passed over; give --cut, the time from which the topic counts"
        )
    return Cut(math.nextafter(last_ts, math.inf), ends)


def cut_among(cut: Cut, latest: Sequence[Event]) -> Cut:
    """Move a cut back to the time of the latest events, as the topic may have more of that time."""
    if len(latest) > MOST_TIES:
        raise EdgewakeError(
            f"over {MOST_TIES:,} events have the history's last time, too many to tell from those "
            f"on the topic. If the topic has all events of that time, give --cut {latest[0].ts}; "
            "if the history has, give a slightly later --cut"
        )
    return Cut(latest[0].ts, cut.ends, tuple(sorted(set(map(event_hash, latest)))))


def describe_handover(settings: Settings, cut: Cut | None, last_ts: float | None) -> list[str]:
    """Say where the cut lies, and what lies between `last_ts` and the topic's events."""
    topic = settings.topic
    if cut is None:
        return [f"`edgewake run` will learn all of {topic}."]
    lines = [
        f"The cut is at {describe_time(cut.time)}. Of the records that were on {topic} at the "
        "start, `edgewake run` will pass over the events before it, but no erasure."
    ]
    if (begins := _complete_from(settings, cut)) is None:
        return [*lines, f"No event was found at the start of {topic}; see `edgewake check`."]
    if last_ts is not None and (begins := max(begins, cut.time)) > (ends := min(last_ts, cut.time)):
        seconds = round(begins - ends)
        if seconds:
            lines.append(
                f"There is a gap of {timedelta(seconds=seconds)}, from {describe_time(ends)} to "
                f"{describe_time(begins)}: events of that time may be learned from neither."
            )
    return lines


def _complete_from(settings: Settings, cut: Cut) -> float | None:
    """Find the topic's earliest event, or the latest start of a partition that has lost records."""
    with closing(OffsetReader(settings, "read_committed")) as reader:
        spans = {
            n: span for (_, n), span in reader.spans((settings.topic, n) for n in cut.ends).items()
        }
    heads = {n: Span(start, min(start + FIRST_RECORDS, end)) for n, (start, end) in spans.items()}
    firsts: dict[int, float] = {}
    for number, _, ts in read_times(settings, heads):
        firsts[number] = min(ts, firsts.get(number, ts))
    trimmed = [ts for number, ts in firsts.items() if spans[number].start]
    return max([min(firsts.values()), *trimmed]) if firsts else None
