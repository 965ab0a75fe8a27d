"""Joins a history in files with the input topic, so that each event of either is learned once.

An event of the topic is in the files if they have one with its ids, op and time that no other has
matched. The replay learns the topic's other events in their place, and `run` starts after them.
With a cut, the files count before that time, and `run` learns the topic from that time on.
"""

import hashlib
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import Event, events_of, text_length
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import Cut, RecordCounts, Replay
from edgewake.worker.backfill import Backfill, Placed, Range, describe_time
from edgewake.worker.consume.dead_letters import WINDOW, BadShareGuard, DeadLetter
from edgewake.worker.consume.decoders import MessageDecoder
from edgewake.worker.consume.event_filter import IN_FILE, UNTIMED
from edgewake.worker.kafka.clients import shutdown
from edgewake.worker.kafka.offsets import OffsetReader, Span, read_records
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.tools.files.event_tables import to_table
from edgewake.worker.tools.files.history import FileHistory, Sorter, double
from edgewake.worker.tools.files.source import BATCH_BYTES
from edgewake.worker.tools.terminal import show_progress

# Events that the files lack raise a doubt if so many, and such a share, lie among the files' own.
LEAST_UNMATCHED, UNMATCHED_SHARE = 50, 0.25
UNMATCHED_EACH = 3  # that count for one event of the files, so that a stray date spans nothing
LOOK_BACK = 7 * 86_400  # seconds before the topic's first event, to find how times were rounded
TABLE_ROWS = 50_000

Judge = Callable[[int, list[DeadLetter], int], object]  # as `BadShareGuard.count`


class TopicCopy:
    """The events of `spans` of the input topic, as a table that a backfill can join with its own.

    It blocks while it reads. If there were any `events`, `file` has them. Raises EdgewakeError or
    KafkaException, and whatever `judge` does.
    """

    def __init__(
        self, settings: Settings, spans: dict[int, Span], folder: Path, judge: Judge | None = None
    ) -> None:
        self.file = folder / "topic.parquet"
        self.events = self.skipped = self.size = 0
        self._settings, self._spans = settings, spans
        self._bad = {number: array("q") for number in sorted(spans)}
        self._hashes = {number: hashlib.sha256() for number in sorted(spans)}
        with show_progress("reading the topic") as report, ExitStack() as stack:
            writer = None
            for table in self._tables(report, judge):
                writer = writer or stack.enter_context(pq.ParquetWriter(self.file, table.schema))
                writer.write_table(table)

    @property
    def bad(self) -> int:
        return sum(map(len, self._bad.values()))

    def fingerprint(self) -> str:
        """Hash which records gave events, and how many did not."""
        digests = b"".join(one.digest() for one in self._hashes.values())
        return hashlib.sha256(digests + f"{self.bad} {self.skipped}".encode()).hexdigest()[:16]

    def dead_letters(self, skip: int) -> Iterator[list[DeadLetter]]:
        """Read the bad records again, as they may not fit in memory. Yields often."""
        decode = MessageDecoder(self._settings)
        for number, offsets in self._bad.items():
            wanted, skip = offsets[skip:], max(skip - len(offsets), 0)
            span = Span(wanted[0], wanted[-1] + 1) if wanted else Span(0, 0)
            records = read_records(self._settings, {(self._settings.topic, number): span})
            bad = set(wanted)
            while messages := list(islice(records, WINDOW)):
                again = ((one, decode.outcome(one)) for one in messages if one.offset() in bad)
                yield [
                    DeadLetter(one, verdict.reason, verdict.setting)
                    for one, verdict in again
                    if isinstance(verdict, BadRecord)
                ]

    def erasures(self, sorter: Sorter, topic_id: str) -> list[Erasure]:
        """Return the records of its erasures, given a database in which it is `topic`.

        Each follows its node's earlier records in its partition, whatever their times, and in
        other partitions those of no later time.
        """
        if self._settings.text or not self.events:
            return []
        roles = [f"'{mode}'" for mode in self._settings.modes]  # which are plain names
        mentions = " UNION ALL ".join(
            f'SELECT {role} AS role, "{n}" AS id, op, ts, partition, "offset" FROM topic'
            for n, role in enumerate(roles or ["'src'", "if(op = 'merge', 'src', 'dst')"])
        )
        same = "e.id = m.id" + " AND e.role = m.role" * (not self._settings.undirected)
        rows = sorter.query(f"""
            WITH mentions AS NOT MATERIALIZED ({mentions}), dated AS (
                SELECT e.role, e.id, e.partition, e."offset", greatest(max(e.ts), max(m.ts)) AS ts
                FROM (FROM mentions WHERE op = 'erase' AND id <> '') e LEFT JOIN mentions m
                    ON {same} AND m.partition = e.partition AND m."offset" < e."offset"
                GROUP BY ALL
            )
            SELECT e.*, m.partition, max(m."offset") + 1 FROM dated e LEFT JOIN mentions m
                ON {same} AND m.partition <> e.partition AND m.ts <= e.ts
            GROUP BY ALL ORDER BY ALL""")
        ends: dict[tuple[str, str, int, int, float], dict[int, int]] = defaultdict(dict)
        for role, id, number, offset, ts, other, end in rows:
            ends[role, id, number, offset, ts] |= {number: offset} | ({other: end} if end else {})
        return [
            Erasure(node_hash(role, id), self._settings.topic, topic_id, offsets, ts, number)
            for (role, id, number, _, ts), offsets in ends.items()
        ]

    def complete_from(self, sorter: Sorter) -> float | None:
        """Find the earliest event, or the latest start of a partition that has lost records."""
        sql = "SELECT partition, min(ts) FROM topic WHERE op NOT IN ('tag', 'erase') GROUP BY ALL"
        firsts: dict[int, float] = dict(sorter.query(sql)) if self.events else {}
        trimmed = [ts for number, ts in firsts.items() if self._spans[number].start]
        return max([min(firsts.values()), *trimmed]) if firsts else None

    def _tables(
        self, report: Callable[[int, int], None], judge: Judge | None
    ) -> Iterator[pa.Table]:
        decode, topic = MessageDecoder(self._settings), self._settings.topic
        records = read_records(self._settings, {(topic, n): one for n, one in self._spans.items()})
        total, read = sum(end - start for start, end in self._spans.values()), 0
        events: list[Event] = []
        sources: list[tuple[int | None, int | None]] = []
        size = 0
        while messages := list(islice(records, WINDOW)):
            if shutdown.is_set():
                raise EdgewakeError("interrupted while reading the topic; run the command again")
            letters, before = [], len(events)
            for message in messages:
                if isinstance(decoded := decode.outcome(message), BadRecord):
                    self._bad[message.partition() or 0].append(message.offset() or 0)
                    letters.append(DeadLetter(message, decoded.reason, decoded.setting))
                    continue
                self.skipped += decoded is None
                for event in events_of(decoded) if decoded else ():
                    events.append(event)
                    sources.append((message.partition(), message.offset()))
            if judge:
                judge(len(events) - before, letters, decode.premapped)
            report(read := read + len(messages), total)
            size += sum(map(text_length, events[before:]))
            if len(events) >= TABLE_ROWS or size >= BATCH_BYTES:
                yield self._table(events, sources)
                events, sources, size = [], [], 0
        if events:
            yield self._table(events, sources)

    def _table(self, events: list[Event], sources: list[tuple[int | None, int | None]]) -> pa.Table:
        table, (partitions, offsets) = to_table(events), np.array(sources, np.int64).T
        for number in np.unique(partitions).tolist():
            self._hashes[number].update(offsets[partitions == number].tobytes())
        positions = np.arange(self.events, self.events + len(table))
        self.events, self.size = self.events + len(table), self.size + table.nbytes
        places = {"position": positions, "partition": partitions, "offset": offsets}
        for name, column in places.items():
            table = table.append_column(name, [np.ascontiguousarray(column)])
        return table


class JoinedHistory:
    """What a replay of files learns: a sorted history, and the bad records of `topic`."""

    def __init__(self, history: FileHistory, topic: TopicCopy | None = None) -> None:
        self.history, self.topic = history, topic
        self.total, self.bad = history.total, topic.bad if topic else 0

    def placed(self, skip: int = 0) -> Iterator[Placed]:
        for table in self.history.tables(skip):
            events = self.history.events_of(table)
            if "partition" in table.schema.names:
                partitions, offsets = (table[name].to_numpy() for name in ("partition", "offset"))
                yield events, partitions.tolist(), offsets.tolist()
            else:
                offset = 0 if self.history.timed else UNTIMED
                yield events, [IN_FILE] * len(events), [offset] * len(events)

    def dead_letters(self, skip: int = 0) -> Iterator[list[DeadLetter]]:
        return self.topic.dead_letters(skip) if self.topic else iter(())


class Handover:
    """`files` need not be sorted. `text` tells this replay from others, and `notes` are for the
    user once it has ended. `exported` are erasures from elsewhere. Raises EdgewakeError.
    """

    def __init__(self, files: FileHistory, asked: Range, exported: list[Erasure]) -> None:
        if asked.describe_times() and not files.timed:
            raise EdgewakeError("the files have no times, so they cannot be cut by event time")
        self.text = f"of files with the hash {files.fingerprint[:16]}{asked.describe_times()}"
        self.notes: list[str] = []
        self._files, self._asked, self._exported = files, asked, exported
        self._settings, self._topic = files.settings, files.settings.topic

    def prepare(self, reader: OffsetReader, layout: Layout, stored: Replay | None) -> Backfill:
        """Block while it reads the topic and sorts. `stored` is an interrupted replay's plan."""
        files, cut = self._files, self._asked.until
        if stored and not stored.topic_hash:  # format 2 planned the files alone, as they came
            alone = JoinedHistory(replace(files, catalogues=(), has_ties=False).sorted())
            return Backfill(stored, alone, erasures=self._exported)
        spans = self._pinned_spans(reader, layout, stored)
        copy = self._copy(spans)
        starts, ends = ({n: span[side] for n, span in spans.items()} for side in range(2))
        plan = Replay(self.text, starts, ends, resume=ends, topic_hash=copy.fingerprint())
        if cut is not None:
            plan = structs.replace(plan, resume=None, cut=Cut(cut, ends))

        erasures: list[Erasure] = []
        if copy.events or files.catalogues or self._asked.describe_times():
            with files.sorter() as sorter:
                history, counts = self._merge(sorter, copy)
                erasures = copy.erasures(sorter, layout.topic_ids[self._topic])
        else:
            history, counts = files.sorted(), RecordCounts()
            self._note_files(history.total, history.first_ts, history.last_ts)
        counts += RecordCounts(skipped=copy.skipped if cut is None else 0)
        plan = structs.replace(plan, inherited=counts)
        if stored and plan != stored:
            raise EdgewakeError(
                f"the records of {self._topic} are not as when this replay began; give the same "
                "input settings, or if they were compacted, `edgewake delete` it and replay again"
            )
        self.notes.append(describe_start(self._topic, plan.cut))
        joined = JoinedHistory(history, copy if cut is None else None)
        return Backfill(plan, joined, erasures=erasures + self._exported)

    def _pinned_spans(
        self, reader: OffsetReader, layout: Layout, stored: Replay | None
    ) -> dict[int, Span]:
        found = reader.spans((self._topic, number) for number in range(layout.input_partitions))
        spans = {number: span for (_, number), span in found.items()}
        if not stored:
            return spans
        for number, start in stored.starts.items():
            if start < min(spans[number].start, stored.ends[number]):
                raise EdgewakeError(
                    f"retention has deleted records of partition {number} of {self._topic} that "
                    "this replay had begun with; `edgewake delete` it, and replay again"
                )
        return {number: Span(start, stored.ends[number]) for number, start in stored.starts.items()}

    def _copy(self, spans: dict[int, Span]) -> TopicCopy:
        """With a cut, `run` reads the topic, and may have other input settings for it."""
        where = self._settings, spans, self._files.file.parent
        if self._asked.until is not None:
            return TopicCopy(*where)
        guard = BadShareGuard(self._settings, [])
        remedy = (
            f"a replay reads the files and {self._topic} with the same settings; if they need "
            "different ones, give --cut, the time from which `run` learns the topic"
        )

        def judge(events: int, letters: list[DeadLetter], premapped: int) -> None:
            try:
                guard.count(events, letters, premapped)
            except EdgewakeError as error:
                raise EdgewakeError(f"{error}. Note that {remedy}") from None

        copy = TopicCopy(*where, judge)
        if copy.bad and not copy.events and self._settings.max_bad_share < 1:
            raise EdgewakeError(
                f"no record of the topic is an event (see `edgewake check`): {remedy}"
            )
        return copy

    def _merge(self, sorter: Sorter, copy: TopicCopy) -> tuple[FileHistory, RecordCounts]:
        """Also return what the counts of records start at, so that they end as each is read."""
        since, cut = self._asked.since, self._asked.until
        low, high = double(since or 0.0), double(math.inf if cut is None else cut)
        wanted = f"(catalogue OR op = 'erase' OR ts >= {low} AND ts < {high})"
        sql = "SELECT count(*), min(ts), max(ts) FROM files"
        [[count, first_ts, last_ts]] = sorter.query(f"{sql} WHERE {wanted}")
        if not count:
            [[_, first_ts, last_ts]] = sorter.query(sql)
            raise EdgewakeError(
                f"the range{self._asked.describe_times()}, is empty: the files' events are from "
                f"{describe_time(first_ts)} to {describe_time(last_ts)}"
            )
        self._note_files(count, first_ts, last_ts)

        rows, read = "FROM files", self._files.total
        if copy.events:
            matched = self._match(sorter, copy)
            unmatched = "FROM unmatched WHERE op <> 'erase'" + " AND catalogue" * (cut is not None)
            # The topic's erasures are not applied: all that they erased is passed over.
            rows = f"""
                SELECT f.* REPLACE (coalesce(m.partition, f.partition) AS partition,
                    coalesce(m."offset", f."offset") AS "offset")
                FROM files f LEFT JOIN matches m ON f.position = m.in_files
                WHERE f.op <> 'erase' OR m.in_files IS NULL
                UNION ALL BY NAME {unmatched}"""
            if cut is None:
                read += copy.events
                self.notes.append(
                    f"Of the {copy.events:,} events on {self._topic}, the files had {matched:,}; "
                    f"the other {copy.events - matched:,} were learned in their place."
                )
            [[ends]] = sorter.query(f"SELECT max(ts) FROM files WHERE NOT catalogue AND {wanted}")
            if self._files.timed:
                self.notes += describe_gap(ends, copy.complete_from(sorter), cut)
        sorter.query(f"CREATE VIEW joined AS FROM ({rows}) WHERE {wanted}")
        [[kept]] = sorter.query("SELECT count(*) FROM joined")
        done = self._files.sorted_from(sorter, "joined", repeat_catalogue=True)
        return done, RecordCounts(kept - done.total, max(read - kept, 0))

    def _match(self, sorter: Sorter, copy: TopicCopy) -> int:
        """Make the table `matches` and the view `unmatched`. Return the count of the first."""
        sorter.add_table("topic", copy.file)
        [[first_ts]] = sorter.query("SELECT min(ts) FROM topic")
        ids = sorter.ids("topic")
        # Weights are left out, as files may round them. An `add` may come with or without tags.
        identity = f"{', '.join(ids)}, op, if(op = 'tag', tags, ''), round(ts * 1e6)"
        sorter.query(f"""
            CREATE TABLE matches AS
            SELECT f.position AS in_files, t.position AS on_topic, t.partition, t."offset" FROM (
                SELECT position, row({identity}) AS identity,
                    row_number() OVER (PARTITION BY {identity} ORDER BY position) AS nth
                FROM files WHERE "offset" <> {UNTIMED} AND ts >= {double(first_ts - 1)}
            ) f JOIN (
                SELECT position, partition, "offset", row({identity}) AS identity,
                    row_number() OVER (PARTITION BY {identity} ORDER BY partition, position) AS nth
                FROM topic
            ) t USING (identity, nth)""")
        sorter.query("""
            CREATE VIEW unmatched AS SELECT t.*, t.partition AS source, op = 'tag' AS catalogue
            FROM topic t ANTI JOIN matches m ON t.position = m.on_topic""")
        [[matched]] = sorter.query("SELECT count(*) FROM matches")
        if self._asked.until is None and self._files.timed:
            self._refuse_mismatch(sorter, matched, first_ts)
        return int(matched)

    def _refuse_mismatch(self, sorter: Sorter, matched: int, first_ts: float) -> None:
        """Late events are few beside the files' of their time; copies with other times are not."""
        edges = "op NOT IN ('tag', 'erase', 'merge')"
        among = sorter.query(f"""
            WITH times AS (
                SELECT ts, count(*) AS events,
                    coalesce(lead(ts) OVER later, 2 * ts - lag(ts) OVER later, ts) AS next
                FROM files WHERE {edges} AND ts >= {double(first_ts - LOOK_BACK)}
                GROUP BY ts WINDOW later AS (ORDER BY ts)
            )
            SELECT f.ts, least(count(*), {UNMATCHED_EACH} * any_value(events))
            FROM (FROM unmatched WHERE {edges}) t ASOF JOIN times f ON t.ts >= f.ts
            WHERE t.ts < next OR t.ts = f.ts GROUP BY f.ts ORDER BY f.ts""")
        sums = np.cumsum([count for _, count in among])
        if not among or (odd := int(sums[-1])) < max(
            LEAST_UNMATCHED, UNMATCHED_SHARE * (matched + sums[-1])
        ):
            return
        middle = among[np.searchsorted(sums, odd / 2)][0]
        sql = f"SELECT count(*) FROM files WHERE {edges} AND ts >= ?"
        if odd / 2 >= UNMATCHED_SHARE * sorter.query(sql, middle)[0][0]:
            raise EdgewakeError(
                f"{odd:,} events of {self._topic} from {describe_time(among[0][0])} to "
                f"{describe_time(among[-1][0])} are not in the files, which cover that time, and "
                f"{matched:,} are. The files' times may be rounded or in another zone, or events "
                "were taken out on purpose; give --cut, the time from which the topic counts"
            )

    def _note_files(self, count: int, first_ts: float, last_ts: float) -> None:
        total = self._files.total
        some = f"{count:,} of " if count < total else ""
        span = "with no times"
        if self._files.timed:
            span = f"from {describe_time(first_ts)} to {describe_time(last_ts)}"
        self.notes.append(f"The files gave {some}{total:,} events {span}.")


def describe_start(topic: str, cut: Cut | None) -> str:
    if cut is None:
        return f"`edgewake run` will learn the rest of {topic}."
    return (
        f"The cut is at {describe_time(cut.time)}. Of the records that were on {topic} at the "
        "start, `edgewake run` will pass over the events before it."
    )


def describe_gap(ends: float | None, begins: float | None, cut: float | None) -> list[str]:
    """Say what lies between the end of a history and the beginning of the topic's events."""
    if ends is None or begins is None:
        return []
    if cut is not None:
        ends, begins = min(ends, cut), max(begins, cut)
    if (seconds := round(begins - ends)) <= 0:
        return []
    return [
        f"There is a gap of {timedelta(seconds=seconds)}, from {describe_time(ends)} to "
        f"{describe_time(begins)}: events of that time may be learned from neither."
    ]
