"""Finds settings that are valid, and yet do not mean what their writer thinks on this data."""

import operator
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgewake.schemas.errors import BadRecord
from edgewake.schemas.expressions import Comparison, Expression, FieldPath, simplify
from edgewake.schemas.mapping import Mapper, table_key
from edgewake.schemas.values import (
    PER_SECOND,
    is_missing,
    is_number_as_text,
    looks_like_date,
    quote,
    to_seconds,
)

NO_ID = (
    *("na", "n/a", "<na>", "nan", "null", "(null)", "\\n", "nil", "none", "(none)", "undefined"),
    *("(not set)", "unknown", "anonymous", "guest", "[object object]", "-", "-1", "?"),
    "00000000-0000-0000-0000-000000000000",
)
SIGNS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
LISTED = 10
SAMPLE_RECORDS = 100
COMMON_IDS = 200  # that are counted for each role
CATEGORIES = 30  # a mode with no more values, such as kinds of device, may well be lopsided
LEAST_EVENTS = 10  # for a share of them to mean anything
EMPTY_SHARE = 0.1
DUPLICATE_SECONDS, DUPLICATE_SHARE, DUPLICATE_SAMPLE = 1.0, 0.2, 200_000
BASE64 = re.compile(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
MIXED_CASE = re.compile(r"(?=.*[A-Z]).*[a-z+/]")
LOCAL_DATE = re.compile(r"\d{4}[/.]|\d\d?[-/. ]|[A-Z][a-z]+ \d")

EARLIEST = 631_152_000  # 1990. A smaller number is more likely an id or a count
# Only its name can give away a time that counts from zero.
TIME_NAME = re.compile(r"ts|(event|unix)?(time|timestamp|date|datetime)|(created|occurred)at")

Record = dict[str, Any]


class Doubt(NamedTuple):
    """It is `certain` if the data shows that events come out wrong."""

    text: str
    certain: bool = False


class _Wanted(NamedTuple):
    """The values that a setting names and no record has had, and some that records have had."""

    setting: str
    field: str
    find: Callable[[Record], Any]
    unmatched: list[Any]
    seen: list[Any]
    named: Collection[str] = ()  # all of them, if the setting should name every value


@dataclass
class _FilledDown:
    """Counts the records that lack a value, and those that the one above them would change."""

    where: Expression
    path: FieldPath
    above: object = None
    empty: int = 0
    decided: int = 0

    def see(self, record: Record) -> None:
        if (value := self.path.find(record)) not in (None, ""):
            self.above = value
            return
        self.empty += 1
        if self.above is not None:
            with suppress(BadRecord):
                filled = self.path.changed(record, lambda _: self.above)
                results = [self.where.find(one) or None for one in (record, filled)]
                self.decided += results[0] != results[1]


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
        self._filled_down = [_FilledDown(*one) for one in self._deciding_paths()]
        self._common: dict[str, Counter[str]] = {role: Counter() for role in mapper.ids}
        self._items = self._adds = self._sampled = self._duplicates = 0

    def see(self, record: object) -> None:
        for item in items_of(record, self._mapper):
            self._see_item(item)

    def _see_item(self, record: Record) -> None:
        if len(self.sample) < SAMPLE_RECORDS:
            self.sample.append(record)
        self._items += 1
        for path, where in list(self._unseen.items()):
            value = path.find(record)
            if not (is_missing(value) if where is self._mapper.weight else value is None):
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
                self._misread[path] = Doubt(text, certain=True)
        for one in self._filled_down:
            one.see(record)

    def _deciding_paths(self) -> Iterator[tuple[Expression, FieldPath]]:
        """Yield what the filter and `weights` read, unless it is tested for being empty."""
        compared = (one.sides for _, one in self._compared)
        asked = [side for sides in compared if None in sides or "" in sides for side in sides]
        for where in (self._mapper.filter, self._mapper.weight if self._mapper.weights else None):
            for path in dict.fromkeys(where.paths()) if where else ():
                if where and path not in (*asked, *self._conditions):
                    yield where, path

    def see_events(self, events: pa.Table, timed: bool) -> None:
        """Take a table of the events that the records gave."""
        if not self._mapper.ids:
            return
        adds = events.filter(pc.equal(events["op"], "add"))
        for counts, column in zip(self._common.values(), adds.columns, strict=False):
            ids, numbers = pc.value_counts(column).flatten()
            odd = np.flatnonzero(pc.is_in(pc.ascii_lower(ids), pa.array(NO_ID)))
            kept = np.union1d(odd, np.argsort(numbers.to_numpy())[-COMMON_IDS:])
            counts.update(
                dict(zip(ids.take(kept).to_pylist(), numbers.take(kept).to_pylist(), strict=True))
            )
            for id, _ in counts.most_common()[2 * COMMON_IDS :]:
                if id.lower() not in NO_ID:
                    del counts[id]
        if timed and self._mapper.is_edge and self._adds < DUPLICATE_SAMPLE and len(adds) > 1:
            pairs = adds.sort_by([(name, "ascending") for name in ("0", "1", "ts")])
            same = pc.and_(*(pc.equal(pairs[name][1:], pairs[name][:-1]) for name in "01"))
            soon = np.diff(pairs["ts"].to_numpy()) <= DUPLICATE_SECONDS
            self._duplicates += int((np.asarray(same) & soon).sum())
            self._sampled += len(adds)
        self._adds += len(adds)

    def all(self) -> list[Doubt]:
        doubts = list(self._misread.values())
        doubts += [self._absent(*one) for one in self._unseen.items() if self.sample]
        texts = [*self._unmatched(), *self._empty_fields(), *self._odd_ids(), *self._encoded_ids()]
        if self._duplicates >= max(DUPLICATE_SHARE * self._sampled, LEAST_EVENTS):
            texts.append(
                f"{self._duplicates / self._sampled:.0%} of the events repeat one of the same src "
                "and dst within a second; if those are duplicates, take them out, as they are "
                "learned as returns"
            )
        return [*doubts, *map(Doubt, texts)]

    def _unmatched(self) -> Iterator[str]:
        for setting, field, _, unmatched, seen, named in self._wanted:
            if unmatched and seen:
                text = f"no record has {_listed(unmatched)} in {field}, as `{setting}` expects"
                yield f"{text}; they have {_listed(seen)}"
            elif named and seen:
                yield f"`{setting}` lacks {_listed(seen)}, which so weigh 1"

    def _empty_fields(self) -> Iterator[str]:
        for one in self._filled_down:
            if one.decided >= EMPTY_SHARE * self._items > 0:
                yield (
                    f"{one.path} is {'mostly' if 2 * one.empty > self._items else 'often'} empty, "
                    f"in {one.empty:,} of {self._items:,} records, which changes what "
                    f"`{one.where.setting}` makes of them; if only an order's first line has the "
                    "value, fill it down first"
                )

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
                    yield _Wanted(where.setting, str(path), path.find, [value], [])

    def _absent(self, path: FieldPath, where: Expression) -> Doubt:
        """Look in the sample for what the setting was meant to say."""
        name = ".".join(path)
        text = f"no record has a value in {quote(name)}, which `{where.setting}` names"
        values = [leaf for one in self.sample for leaf in _leaves(one) if leaf[1] is not None]
        compared = any(path in comparison.sides for _, comparison in self._compared)
        if compared and any(name == value for _, value in values):
            text += f"; text takes single quotes, as in {quote(name)}"
            return Doubt(text, certain=True)
        ops = self._mapper.ops if where is self._mapper.op else {}
        likely = [field for field, value in values if isinstance(value, str) and value in ops]
        fields = _listed(dict.fromkeys(likely or (field for field, _ in values)))
        is_the_weight = where is self._mapper.weight and where.name is not None
        return Doubt(f"{text}; they have {fields}", certain=bool(likely) or is_the_weight)

    def _odd_ids(self) -> Iterator[str]:
        """Name the ids that may stand for nobody, with the settings that skip or replace them."""
        found, tests = [], [f"({self._mapper.filter.text})"] if self._mapper.filter else []
        replacing = ""
        for role, where in self._mapper.ids.items():
            counts = self._common[role]
            odd = [id for id, _ in counts.most_common() if id.lower() in NO_ID][:LISTED]
            if ids := list(dict.fromkeys([*_outsized(counts, self._adds, role), *odd])):
                found += [f"{role} {quote(id)} ({counts[id]:,})" for id in ids]
                field = FieldPath([where.name]) if where.name else f"({where.text})"
                text = (
                    f"join(':', map(&to_string(@), {field}))"
                    if where.composite
                    else f"to_string({field})"
                )
                texts = ", ".join("'" + id.replace("'", "\\'") + "'" for id in ids)
                tests.append(test := f"!contains([{texts}], {text})")
                replacing = replacing or f"set `{where.setting}` to {test} && {field} || OTHER"
        if found:
            yield (
                "these ids may mean a guest or a missing value, and each is learned as one node: "
                f"{', '.join(found)}, of {self._adds:,} events; to take the id from another field, "
                f"{replacing}; to skip their events, set `filter` to {' && '.join(tests)}"
            )

    def _encoded_ids(self) -> Iterator[str]:
        rows = (one.get("payload", one) for one in self.sample)
        is_debezium = any(isinstance(row, dict) and "after" in row for row in rows)
        for role, ids in self._common.items():
            # A decimal of three bytes has no padding.
            odd = [id for id in ids if id.endswith("=") or (is_debezium and MIXED_CASE.match(id))]
            if odd and len(odd[0]) <= 12 and all(map(BASE64.fullmatch, ids)):
                yield (
                    f"{role} ids such as {quote(odd[0])} look like base64, as Kafka Connect "
                    "writes a decimal; set Debezium's `decimal.handling.mode` to string, or send "
                    "the records with their schema"
                )


def _outsized(counts: Counter[str], total: int, role: str) -> list[str]:
    """List the ids that are far more common than the fifth. A dst may just be a best seller."""
    if role not in ("src", "dst") and len(counts) <= CATEGORIES:
        return []
    ranked = counts.most_common(5)
    found = []
    for id, count in ranked if len(ranked) > 2 else ():
        share, times = (0.01, 5) if role == "src" or id == "0" else (0.2, 10)
        if count >= max(share * total, times * ranked[-1][1], LEAST_EVENTS):
            found.append(id)
    return found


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
    if all(one and isinstance(one, str) for one in values) and _misorders_dates(test, *values):
        text = f"`{where.setting}` compares dates as text, and these are not written alike"
        return Doubt(f"{text}: {_listed(values)}; write both as 2024-12-31T23:59", certain=True)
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
    return Doubt(f"{fault}, so {example}; {remedy}", certain=True)


def _misorders_dates(test: Callable[[Any, Any], bool], *texts: str) -> bool:
    if any(LOCAL_DATE.match(one) and looks_like_date(one[:50]) for one in texts):
        return not all(re.match(r"\d{4}([/.]|$)", one) for one in texts)
    with suppress(BadRecord):
        if all(one[4:5] == "-" for one in texts):
            left, right = (to_seconds(one, "s", -1) for one in texts)
            return abs(left - right) >= 1 and test(left, right) != test(*texts)
    return False


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(quote, list(values)[:LISTED]))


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
