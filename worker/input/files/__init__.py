"""The one reader of files of events: CSV, TSV, JSON Lines, Parquet and text, gzipped or not."""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import structlog

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.worker.input.files.bulk import bulk_events
from edgewake.worker.input.files.formats import open_source
from edgewake.worker.input.files.source import Source

log = structlog.get_logger()


class EventFile(NamedTuple):
    """A file's events in time order. If it is not `timed`, their times count 0, 1, 2 and so on."""

    events: list[Event]
    timed: bool


def read_events(path: Path, settings: Settings) -> list[Event]:
    """Return the events of `read_file`."""
    return read_file(path, settings).events


def read_file(path: Path, settings: Settings) -> EventFile:
    """Read a whole file; equal times keep its order. Raises EdgewakeError at the first bad row."""
    source = open_source(path, settings)
    events = bulk_events(source) or _map_rows(path, source)
    if not source.timed:
        log.info("the file has no times, so its order counts", file=str(path))
    events.sort(key=attrgetter("ts"))
    return EventFile(events, source.timed)


def judge_rows(source: Source) -> Iterator[tuple[int, object, Event | BadRecord | None]]:
    """Yield each row's number, its record, and its event or the reason why it has none."""
    for position, (number, record) in enumerate(source.rows()):
        if isinstance(record, BadRecord):
            yield number, None, record
            continue
        try:
            event = source.mapper.to_event(record, -1.0 if source.timed else float(position))
        except BadRecord as verdict:
            yield number, record, verdict
        else:
            yield number, record, event


def _map_rows(path: Path, source: Source) -> list[Event]:
    events: list[Event] = []
    filtered = 0
    for number, _, verdict in judge_rows(source):
        if isinstance(verdict, BadRecord):
            names_no_remedy = verdict.setting in ("input_format", "topic")
            remedy = "" if names_no_remedy else f" (see the setting `{verdict.setting}`)"
            raise EdgewakeError(f"{path}, {source.unit} {number}: {verdict.reason}{remedy}")
        if verdict is None:
            filtered += 1
        else:
            events.append(verdict)
    if not events:
        cause = f": the setting `filter` drops all {filtered:,} rows" if filtered else ""
        raise EdgewakeError(f"{path} holds no events{cause}")
    if filtered:
        log.info("filtered", file=str(path), rows=filtered, kept=len(events))
    return events
