"""`edgewake check`: tries the input settings on files or on the topic, and counts the verdicts."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import msgspec
from confluent_kafka import Message

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import EdgeEvent, Event, Exploded, events_of, own_fields
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.settings import DeploymentSettings, InputSettings, ModelSettings, Settings
from edgewake.worker.consume.dead_letters import headers_of
from edgewake.worker.consume.decoders import FLAT_HEADER, MessageDecoder, Outcome
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader, Span, read_records
from edgewake.worker.kafka.topics import describe_input
from edgewake.worker.tools.cli.options import EVENT_FILES, FILES_HELP, with_settings
from edgewake.worker.tools.doubts import Doubt, Doubts, items_of, unread_times
from edgewake.worker.tools.files.event_tables import to_table
from edgewake.worker.tools.files.history import FileHistory, Sorter, describe_order
from edgewake.worker.tools.files.paths import name_of
from edgewake.worker.tools.files.scan import Scan
from edgewake.worker.tools.files.source import Source
from edgewake.worker.tools.terminal import printable

TOPIC_SAMPLE = 1000
EXAMPLES = 3
EXAMPLE_CHARACTERS = 300


@dataclass
class Group:
    """Records with one verdict: `filtered`, `null`, `bad` for one cause, or `mapped` to one op."""

    verdict: str
    cause: str | None = None
    setting: str | None = None
    op: str | None = None
    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Findings:
    """Counts records by verdict, and keeps the first few of each as examples."""

    groups: dict[tuple[str | None, ...], Group] = field(default_factory=dict)
    doubts: list[Doubt] = field(default_factory=list)

    def add(self, place: str, record: object, outcome: Outcome) -> None:
        kind: tuple[Any, ...]
        if isinstance(outcome, BadRecord):
            kind = "bad", outcome.cause, outcome.setting
        elif outcome is None:
            kind = ("null" if record is None else "filtered",)
        else:
            kind = "mapped", None, None, getattr(events_of(outcome)[0], "op", None)
        group = self.groups.setdefault(kind, Group(*kind))
        group.count += 1
        if len(group.examples) < EXAMPLES:
            group.examples.append(_example(place, record, outcome))


@click.command(epilog=FILES_HELP)
@click.argument("file", nargs=-1, type=EVENT_FILES)
@click.option(
    "--sample",
    type=click.IntRange(1),
    help=f"How many records to try.  [default: a topic's last {TOPIC_SAMPLE}, or a whole file]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def check(settings: Settings, file: tuple[Path, ...], sample: int | None, as_json: bool) -> None:
    """Try the input settings on the input topic, or on FILE.

    It commits and creates nothing. It exits 1 if any record is bad or misread, or if none maps to
    an event.
    """
    if file:
        findings = check_files(file, settings, sample)
    else:
        findings = check_messages(latest_records(settings, sample or TOPIC_SAMPLE), settings)
    if not findings.groups:
        source = ", ".join(map(str, file)) or settings.topic
        raise EdgewakeError(f"{source} holds no records to check")
    groups = sorted(findings.groups.values(), key=lambda one: (one.verdict == "bad", -one.count))
    counts = dict.fromkeys(("mapped", "filtered", "null", "bad"), 0)
    for group in groups:
        counts[group.verdict] += group.count
    warnings = [doubt.text for doubt in findings.doubts]
    if as_json:
        details = {"groups": [asdict(group) for group in groups], "warnings": warnings}
        click.echo(json.dumps(counts | details, indent=2))
    else:
        summary = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
        click.echo(f"{sum(counts.values()):,} records: {summary}")
        for group in groups:
            click.echo("\n".join(map(printable, _lines(group))))
        for warning in warnings:
            click.echo(f"\nWarning: {printable(warning)}")
    misread = any(doubt.certain for doubt in findings.doubts)
    sys.exit(1 if misread or counts["bad"] or not counts["mapped"] else 0)


def _lines(group: Group) -> Iterator[str]:
    why = f": {group.cause} (see the setting `{group.setting}`)" if group.cause else ""
    why += f" to the op {group.op}" if group.op not in (None, "add") else ""
    yield ""
    yield f"{group.count:,} {group.verdict}{why}"
    for example in group.examples:
        yield f"  {example['at']}" + (f": {example['record']}" if "record" in example else "")
        if "event" in example:
            event = json.dumps(example["event"], ensure_ascii=False)
            yield f"    -> {event[: 2 * EXAMPLE_CHARACTERS]}"
            if more := example.get("events", 1) - 1:
                yield f"       and {more:,} more"
        elif example.get("reason", group.cause) != group.cause:
            yield f"    -> {example['reason']}"


def check_files(paths: Sequence[Path], settings: Settings, sample: int | None) -> Findings:
    """Judge the first `sample` rows, or all."""
    scan, findings = Scan(paths, settings), Findings()
    only = None if paths[1:] else name_of(paths[0])

    def judge(source: Source, number: int, record: object, outcome: Outcome) -> None:
        file = "" if source.name == only else f"{source.name}, "
        findings.add(f"{file}{source.unit} {number}", record, outcome)

    with TemporaryDirectory(prefix="edgewake-") as folder:
        history = FileHistory(Path(folder) / "events.parquet", settings)
        history.write(scan, scan.tables(judge, sample))
        findings.doubts = scan.doubts()
        if history.has_ties:
            with Sorter(Path(folder), history.total, history.size) as sorter:
                if shuffled := sorter.add_files(history):
                    findings.doubts.append(Doubt(describe_order(shuffled, history.timed)))
    return findings


def latest_records(settings: Settings, sample: int) -> Iterator[Message]:
    """Read about `sample` records from the partitions' ends, outside any consumer group."""
    topic = settings.topic
    found = describe_input(make_admin(settings), topic, "set `topic`, or give a file")
    with closing(OffsetReader(settings, "read_committed")) as reader:
        spans = reader.spans((topic, partition.id) for partition in found.partitions)
    # Two offsets at least, as a transaction's marker may take the last one.
    each = max(sample // max(sum(start < end for start, end in spans.values()), 1), 2)
    latest = {key: Span(max(start, end - each), end) for key, (start, end) in spans.items()}
    yield from read_records(settings, latest)


def check_messages(messages: Iterable[Message], settings: Settings) -> Findings:
    decode, mapper, findings = MessageDecoder(settings), Mapper(settings), Findings()
    doubts, timed = Doubts(mapper), mapper.needs_ts or not mapper.ts
    events: list[Event] = []
    for message in messages:
        place = f"partition {message.partition()}, offset {message.offset()}"
        findings.add(place, message.value(), outcome := decode.outcome(message))
        if message.value() is not None and FLAT_HEADER not in headers_of(message):
            with suppress(BadRecord):
                doubts.see(record := decode.record(message))
                timed |= any(item.get("ts") is not None for item in items_of(record, mapper))
            events += events_of(outcome) if outcome and not isinstance(outcome, BadRecord) else ()
    if events:
        doubts.see_events(to_table(events), timed)
    texts = [doubt.text for doubt in doubts.all()]
    if mapper.filter and doubts.sample and not events:
        texts.append("`filter` keeps no record that gives an event")
    if not timed and (text := unread_times(doubts.sample, mapper)):
        texts.append(text)
    findings.doubts = list(map(Doubt, texts))  # a sample proves nothing for certain
    return findings


def _example(place: str, record: object, outcome: Outcome) -> dict[str, Any]:
    example: dict[str, Any] = {"at": place}
    if isinstance(record, bytes):
        record = record.decode(errors="backslashreplace")
    if record is not None:
        example["record"] = str(record)[:EXAMPLE_CHARACTERS]
    if isinstance(outcome, BadRecord):
        example["reason"] = outcome.reason
    elif outcome is not None:
        first = events_of(outcome)[0]
        if isinstance(first, EdgeEvent):
            others = {"ts": first.ts, "weight": first.weight, "op": first.op}
            example["event"] = own_fields(first) | others
        else:
            example["event"] = {"weight": first.weight} | msgspec.to_builtins(first)
        if isinstance(outcome, Exploded):
            example["events"] = len(outcome.events)
    return example
