"""Finds settings that are valid, and yet do not mean what their writer thinks on this data."""

import operator
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from edgewake.schemas.errors import BadRecord
from edgewake.schemas.events import EdgeEvent, TupleEvent
from edgewake.schemas.expressions import Comparison, Expression, FieldPath, simplify
from edgewake.schemas.mapping import Mapper, table_key
from edgewake.schemas.values import (
    PER_SECOND,
    is_number_as_text,
    looks_like_date,
    quote,
    to_seconds,
)

NO_ID = (
    *("na", "n/a", "<na>", "nan", "null", "(null)", "\\n", "nil", "none", "(none)", "undefined"),
    *("(not set)", "unknown", "anonymous", "[object object]", "-", "-1", "?"),
    "00000000-0000-0000-0000-000000000000",
)
SIGNS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
LISTED = 10
SAMPLE_RECORDS = 100
MOST_RECORDS = 10_000
MOST_BYTES = 16 << 20

KEEPS_NOTHING = "`filter` keeps no record that gives an event"
UNREAD_TIME = "no record has a time in `ts`, but another field looks like one; see `ts_field`"

EARLIEST = 631_152_000  # 1990. A smaller number is more likely an id or a count
# Only its name can give away a time that counts from zero.
TIME_NAME = re.compile(r"ts|(event|unix)?(time|timestamp|date|datetime)|(created|occurred)at")

Record = dict[str, Any]


class Doubt(NamedTuple):
    """It is `certain` if the data shows that events come out wrong.

    `text` may quote the records' values and field names. `cause` quotes only the settings, for a
    worker's log; it is empty if the doubt is too slight for that.
    """

    text: str
    cause: str
    certain: bool = False


class _Wanted(NamedTuple):
    """The values that a setting names and no record has had, and some that records have had."""

    setting: str
    field: str
    find: Callable[[Record], Any]
    unmatched: list[Any]
    seen: list[Any]
    excluded: bool = False  # as by `!=`, so they need not occur
    named: Collection[str] = ()  # all of them, if the setting should name every value


class Doubts:
    """Watches records and the events made of them, in bounded memory."""

    def __init__(self, mapper: Mapper) -> None:
        self.sample: list[Record] = []
        self._mapper = mapper
        used = mapper.chosen()
        self._unseen = {path: where for where in used for path in where.paths()}
        self._compared = [(where, one) for where in used for one in where.comparisons()]
        self._ordered = [pair for pair in self._compared if pair[1].test in SIGNS]
        self._conditions = mapper.filter.conditions() if mapper.filter else []
        self._wanted = list(self._named_values())
        self._misread: dict[object, Doubt] = {}
        self._no_ids: Counter[tuple[str, str]] = Counter()

    def see(self, record: object) -> None:
        for item in items_of(record, self._mapper):
            self._see_item(item)

    def _see_item(self, record: Record) -> None:
        if len(self.sample) < SAMPLE_RECORDS:
            self.sample.append(record)
        for path in [one for one in self._unseen if one.find(record) is not None]:
            del self._unseen[path]
        for wanted in self._wanted:
            if (wanted.unmatched or wanted.named) and (value := wanted.find(record)) is not None:
                if value in wanted.unmatched:
                    wanted.unmatched.remove(value)
                elif len(wanted.seen) < LISTED and value not in (*wanted.seen, *wanted.named):
                    wanted.seen.append(value)
        for where, comparison in self._ordered:
            key = id(comparison)
            if key not in self._misread and (doubt := _misordered(where, comparison, record)):
                self._misread[key] = doubt
        for path in self._conditions:
            if (value := path.find(record)) in ("false", "False", "FALSE"):
                remedy = f"compare it, as in {path} == '{value}'"
                text = f"in `filter`, the text '{value}' counts as true; {remedy}"
                cause = f"in `filter`, {path} is text, so it counts as true whatever it spells"
                self._misread[path] = Doubt(text, cause, certain=True)

    def see_ids(self, columns: Iterable[list[str]]) -> None:
        """Take events' ids, as a list for each role."""
        for role, ids in zip(self._mapper.ids, columns, strict=False):
            self._no_ids.update((role, id) for id in ids if id.lower() in NO_ID)

    def all(self) -> list[Doubt]:
        doubts = list(self._misread.values())
        doubts += [self._absent(*one) for one in self._unseen.items() if self.sample]
        for setting, field, _, unmatched, seen, excluded, named in self._wanted:
            if unmatched and seen:
                text = f"no record has {_listed(unmatched)} in {field}, as `{setting}` expects"
                doubts.append(Doubt(f"{text}; they have {_listed(seen)}", "" if excluded else text))
            elif named and seen:
                doubts.append(Doubt(f"`{setting}` lacks {_listed(seen)}, which so weigh 1", ""))
        return [*doubts, self._missing_ids()] if self._no_ids else doubts

    def _named_values(self) -> Iterator[_Wanted]:
        if (weight := self._mapper.weight) and self._mapper.weights:

            def event_type(record: Record) -> str | None:
                with suppress(BadRecord):
                    if (value := weight.find(record)) is not None:
                        return table_key(value)
                return None

            types = self._mapper.weights
            yield _Wanted("weights", weight.text, event_type, list(types), [], named=types)
        for where, (test, sides) in self._compared:
            for path, value in (sides, sides[::-1]) if test not in SIGNS else ():
                if isinstance(path, FieldPath) and isinstance(value, str | int | float) and value:
                    yield _Wanted(where.setting, str(path), path.find, [value], [], test == "ne")

    def _absent(self, path: FieldPath, where: Expression) -> Doubt:
        """Look in the sample for what the setting was meant to say."""
        name = ".".join(path)
        text = f"no record has a value in {quote(name)}, which `{where.setting}` names"
        values = [leaf for one in self.sample for leaf in _leaves(one) if leaf[1] is not None]
        compared = any(path in comparison.sides for _, comparison in self._compared)
        if compared and any(name == value for _, value in values):
            text += f"; text takes single quotes, as in {quote(name)}"
            return Doubt(text, text, certain=True)
        ops = self._mapper.ops if where is self._mapper.op else {}
        likely = [field for field, value in values if isinstance(value, str) and value in ops]
        fields = _listed(dict.fromkeys(likely or (field for field, _ in values)))
        is_the_weight = where is self._mapper.weight and where.name is not None
        return Doubt(f"{text}; they have {fields}", text, certain=bool(likely) or is_the_weight)

    def _missing_ids(self) -> Doubt:
        found, tests = [], [f"({self._mapper.filter.text})"] if self._mapper.filter else []
        for role, where in self._mapper.ids.items():
            if ids := [id for (of, id), _ in self._no_ids.most_common() if of == role][:LISTED]:
                found += [f"{role} {quote(id)} ({self._no_ids[role, id]:,})" for id in ids]
                field = FieldPath([where.name]) if where.name else where.text
                texts = ", ".join(f"'{id}'" for id in ids)
                tests.append(f"!contains([{texts}], to_string({field}))")
        settings = sorted({self._mapper.ids[role].setting for role, _ in self._no_ids})
        return Doubt(
            f"these ids may mean missing, and are learned as nodes: {', '.join(found)}; "
            f"to skip their events, set `filter` to {' && '.join(tests)}",
            f"some ids from `{'` and `'.join(settings)}` may mean missing, and are learned",
        )


def items_of(record: object, mapper: Mapper) -> Iterator[Record]:
    """Yield the objects that the settings are applied to; or the record, if it has no items."""
    found = False
    with suppress(BadRecord):
        for item in mapper.items(record):
            if isinstance(item, dict):
                found = True
                yield item
    if not found and isinstance(record, dict):
        yield record


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else str(key))
    elif path:
        yield path, value


def _misordered(where: Expression, comparison: Comparison, record: Record) -> Doubt | None:
    """Explain the comparison, if this record's text sorts otherwise than its numbers do."""
    sides, test = comparison.sides, getattr(operator, comparison.test)
    values = [side.find(record) if isinstance(side, FieldPath) else side for side in sides]
    if not all(map(is_number_as_text, values)):
        return None
    if test(*values) == test(*map(float, values)):
        return None
    left, right = (
        f"to_number({side})" if isinstance(side, FieldPath) else f"`{float(side):.15g}`"
        for side in sides
    )
    sign = SIGNS[comparison.test]
    fault, remedy = f"`{where.setting}` compares numbers as text", f"write {left} {sign} {right}"
    example = f"{quote(values[0])} {sign} {quote(values[1])} is {str(test(*values)).lower()}"
    return Doubt(f"{fault}, so {example}; {remedy}", f"{fault}; {remedy}", certain=True)


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(quote, list(values)[:LISTED]))


class RecordSample:
    """Takes parsed records until it is no longer `open`, and holds some until `close`."""

    def __init__(self, mapper: Mapper) -> None:
        self.open = True
        self.records = 0
        self._mapper = mapper
        self._doubts: Doubts | None = Doubts(mapper)
        self._bytes = self._items = self._events = 0
        self._timed = mapper.needs_ts or not mapper.ts

    def note(self, size: int) -> None:
        """Count a record of `size` bytes, whether or not it parses."""
        self.records += 1
        self._bytes += size
        self.open = max(self.records, self._items) < MOST_RECORDS and self._bytes < MOST_BYTES

    def see(self, record: object, stamp: float) -> None:
        assert self._doubts, "only an open sample sees records"
        self._doubts.see(record)
        with suppress(BadRecord):
            for item in self._mapper.items(record):
                self._items += 1
                self._timed |= isinstance(item, dict) and item.get("ts") is not None
                event = self._mapper.to_event(item, stamp)
                self._events += event is not None
                if isinstance(event, EdgeEvent):
                    self._doubts.see_ids([[event.src], [event.dst]])
                elif isinstance(event, TupleEvent):
                    self._doubts.see_ids([[one] for one in event.ids])

    def close(self) -> list[Doubt]:
        """Return the findings, and forget them and the records."""
        if not self._doubts:
            return []
        doubts, records = self._doubts.all(), self._doubts.sample
        self.open, self._doubts = False, None
        if self._mapper.filter and records and not self._events:
            doubts.append(Doubt(KEEPS_NOTHING, KEEPS_NOTHING))
        if not self._timed and (text := unread_times(records, self._mapper)):
            doubts.append(Doubt(text, UNREAD_TIME))
        return doubts


def value_expressions(mapper: Mapper) -> list[Expression]:
    """List those that give an event's ids, tags, text and weight, which are thus no times."""
    others = mapper.weight, mapper.text, *mapper.listing, mapper.visitor
    return [*mapper.ids.values(), *filter(None, others)]


def unread_times(records: Iterable[object], mapper: Mapper) -> str | None:
    """Say which fields look like the time, of those that give no other part of an event."""
    read = {simplify(".".join(path)) for one in value_expressions(mapper) for path in one.paths()}
    columns = defaultdict(list)
    for record in records:
        for path, value in _leaves(record):
            if value not in (None, "") and simplify(path) not in read:
                columns[path].append(value)
    units = {path: _unit(values) for path, values in columns.items()}
    found = [path for path, unit in units.items() if unit or TIME_NAME.fullmatch(simplify(path))]
    found.sort(key=lambda path: not units[path])
    if not (mapper.ts and found):
        return None
    unit = "" if units[found[0]] in (None, "s") else f" and `ts_unit` to {units[found[0]]}"
    others = f" (or {', '.join(map(quote, found[1:5]))})" if found[1:] else ""
    return (
        f"no record has a time in `ts`, but {quote(found[0])}{others} looks like the time; "
        f"set `ts_field` to it{unit}, or to '' to do without"
    )


def _unit(values: list[Any]) -> str | None:
    """Return the unit in which nine in ten of the values are times between 1990 and today."""
    now = time.time()
    for unit in PER_SECOND:
        times = 0
        for value in values:
            with suppress(BadRecord):
                is_date = isinstance(value, str) and looks_like_date(value[:50])
                times += is_date or to_seconds(value, unit, now) >= EARLIEST
        if times >= 0.9 * len(values):
            return unit
    return None
