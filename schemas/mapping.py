"""Maps a decoded record to its events, as the input settings say, if they fit the model."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast, get_args

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import (
    MAX_ID_BYTES,
    Decoded,
    EdgeEvent,
    Event,
    Exploded,
    Op,
    TextEvent,
    TupleEvent,
    erasing,
    erasing_in,
)
from edgewake.schemas.expressions import Expression, is_true, path_of
from edgewake.schemas.plain import opened
from edgewake.schemas.settings import InputSettings, Settings
from edgewake.schemas.values import (
    DAY,
    FIRST_FINE_TIME,
    LAST_TIME,
    MAX_WEIGHT,
    PER_SECOND,
    quote,
    to_available,
    to_id,
    to_seconds,
    to_tags,
    to_title,
    to_weight,
)

Record = Mapping[str, Any]

OPS: dict[str, Op] = {op: op for op in get_args(Op)}
NODE_OPS = frozenset(("erase", "tag", "merge"))  # they name no edge
MAX_EVENTS = 10_000  # in one record
SHORT_ID = MAX_ID_BYTES // 4  # so many characters always fit
PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # safe in a key and in a topic's name
RESERVED_NAMES = ("ts", "weight", "op")
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# Modes whose id is that of the event's time in UTC, unless the record has a field of that name.
TIME_MODES: dict[str, Callable[[float], str]] = {
    "hour": lambda ts: str(int(ts) // 3600 % 24),
    "weekday": lambda ts: WEEKDAYS[(int(ts) // 86_400 + 3) % 7],  # 1970 began on a Thursday
}


class Mapper:
    """The compiled input settings. Raises EdgewakeError if they are wrong."""

    def __init__(self, settings: Settings) -> None:
        _check_tensor(settings)
        _check_tables(settings)
        self.is_edge = settings.model == "edge"
        self.ids = _id_expressions(settings)
        self.time_modes = TIME_MODES.keys() & self.ids.keys() - settings.mode_fields.keys()
        self.text = _optional(None if self.is_edge else settings.text, "text")
        self.ts = _optional(settings.ts_field, "ts_field")
        self.ts_unit = settings.ts_unit
        self.needs_ts = settings.ts_field not in ("ts", "")
        weight = "weight" if settings.weight_field is None else settings.weight_field
        self.weight = _optional(weight, "weight_field")
        self.weights = settings.weights
        whole = {name.removesuffix(".0"): weight for name, weight in self.weights.items()}
        self._weight_of = whole | self.weights  # as the type 5.0 may come as 5
        self.op = _optional(settings.op_field, "op_field")
        self.ops = OPS | settings.ops
        self.tags = Expression(settings.tags_field or "tags", "tags_field")
        self.title = Expression(settings.title_field or "title", "title_field")
        self.available = Expression(settings.available_field or "available", "available_field")
        self.listing = self.tags, self.title, self.available  # what a `tag` says of its dst
        self.visitor = Expression(settings.visitor_field or "visitor", "visitor_field")
        self.adds_have_tags = bool(settings.tags_field)
        self._refusals = refused_ops(settings)
        self._takes_flat_erasures = not self.text and self.ops["erase"] == "erase"
        if settings.tags_field and (refusal := self._refusals.get("tag")):
            raise EdgewakeError(f"setting `tags_field`: {refusal}")
        signal_fields = *self.listing, self.visitor
        self._signal_fields = [one for one in signal_fields if getattr(settings, one.setting)]
        self.filter = _optional(settings.filter, "filter")
        self.explode = _optional(settings.explode, "explode")
        self._list_path = _list_path(self.explode)
        self._defaults = (
            None if self.needs_ts else self.ts,
            self.weight if settings.weight_field is None else None,
            self.op if settings.op_field == "op" and not settings.ops else None,
            *(self.ids[mode] for mode in self.time_modes),
        )

    def expressions(self) -> list[Expression]:
        """List every expression in use, but for the default fields of `tag` and `merge`."""
        others = (self.text, self.ts, self.weight, self.op, self.filter, self.explode)
        return [*self.ids.values(), *filter(None, others), *self._signal_fields]

    def chosen(self) -> list[Expression]:
        """List the expressions that some record should satisfy: all but the optional defaults."""
        return [where for where in self.expressions() if where not in self._defaults]

    def id_fields(self) -> set[str]:
        return {field for where in (*self.ids.values(), self.visitor) for field in where.fields()}

    def is_flat(self) -> bool:
        """Say whether each value is a top-level field of its own, taken as it is."""
        names = [None if where.metadata else where.name for where in self.expressions()]
        distinct = None not in names and len(set(names)) == len(names)
        mapped = self.filter or self.weights or self.explode or self.adds_have_tags
        return distinct and not mapped and self.ops == OPS

    def _exploded(self, record: object, stamp: float) -> Exploded | None:
        """Return the events of all the record's items. Raises BadRecord if any item is bad."""
        if erasure := self._flat_erasure(record, stamp):
            return Exploded([erasure], erasure.ts)
        events = []
        for number, item in enumerate(self.items(record), start=1):
            try:
                event = self.to_event(item, stamp)
            except BadRecord as bad:
                cause, _, value = bad.reason.partition(": ")
                detail = f"{value}, in item {number}" if value else f"in item {number}"
                raise BadRecord(f"{cause}: {detail}", bad.setting) from None
            if event is not None:
                events.append(event)
        return Exploded(events, min(event.ts for event in events)) if events else None

    def items(self, record: object) -> Iterator[Any]:
        """Yield the record with each item of the list `explode` in that list's place.

        It yields one copy, changed each time; or the record itself, if `explode` is not set.
        Raises BadRecord.
        """
        if not self.explode:
            yield record
            return
        if self._list_path and not isinstance(record, dict):
            raise not_an_object(record)
        listed = opened(self.explode.find(record))
        if listed is None:
            return
        if not isinstance(listed, list):
            raise BadRecord(f"`{self.explode.text}` is not a list: {quote(listed)}", "explode")
        if len(listed) > MAX_EVENTS:
            raise BadRecord(f"the record has over {MAX_EVENTS:,} items", "explode")
        if not self._list_path:
            yield from listed
            return
        copy = holder = dict(cast(Record, record))
        for name in self._list_path[:-1]:
            holder[name] = dict(opened(holder[name]))
            holder = holder[name]
        for item in listed:
            holder[self._list_path[-1]] = item
            yield copy

    def to_event(self, record: object, stamp: float) -> Event | None:
        """Return the event of one of `items`, or None if it is filtered. Raises BadRecord.

        `stamp` is the record's timestamp in seconds, and negative if it has none.
        """
        if not isinstance(record, dict):
            raise not_an_object(record)
        if erasure := self._flat_erasure(record, stamp):
            return erasure
        if self.filter and not (self._erases(record) or is_true(self.filter.find(record))):
            return None
        named = self.op.find(record) if self.op else None
        op = "add" if named is None else self._op(named)
        if op in NODE_OPS:
            return self._node_event(op, record, stamp)
        if not (weight := self._weight(record)) and op != "remove":
            return None
        if self.text:
            text = self.text.find(record)
            if not isinstance(text, str):
                raise BadRecord(f"the text is missing or not a string: {quote(text)}", "text")
            return TextEvent(text, self._ts(record, stamp), weight)
        ids = [self._id_in(role, record, stamp) for role in self.ids]
        if self.is_edge:
            tags = to_tags(self.tags.find(record)) if self.adds_have_tags and op == "add" else ()
            src, dst = ids
            return EdgeEvent(src, dst, self._ts(record, stamp), weight, op, tags)
        return TupleEvent(tuple(ids), self._ts(record, stamp), weight)

    def compile(self) -> Callable[[object, float], Decoded | None]:
        """Return the function that maps a parsed record and its timestamp. It raises BadRecord.

        For single edges it is `to_event` as one flat function, which takes half the time.
        """
        if self.explode or not self.is_edge:
            return self._exploded if self.explode else self.to_event
        general, seconds, weigh, to_op = self.to_event, self._seconds, self._weigh, self._op
        src_at, dst_at = self.ids.values()
        find_src, find_dst = src_at.find, dst_at.find
        keep, find_ts, find_weight, find_op = (
            where.find if where else None for where in (self.filter, self.ts, self.weight, self.op)
        )
        weight_name, op_name = (where and where.name for where in (self.weight, self.op))
        find_tags = self.tags.find if self.adds_have_tags else None
        scale = PER_SECOND[self.ts_unit]
        erases = self._erases
        first, last = FIRST_FINE_TIME * scale, LAST_TIME * scale

        def to_edge(record: Any, stamp: float) -> Event | None:
            if type(record) is not dict or record.get("op") == "erase":
                return general(record, stamp)
            try:
                kept = keep(record) if keep else True
            except BadRecord:
                return general(record, stamp)
            if kept is not True and (kept is False or not is_true(kept)):
                return general(record, stamp) if erases(record) else None
            named = record.get(op_name) if op_name else find_op and find_op(record)
            op = "add" if named is None else to_op(named)
            if op in NODE_OPS:
                return general(record, stamp)
            weight = record.get(weight_name) if weight_name else find_weight and find_weight(record)
            if not (weight := 1.0 if weight is None else weigh(weight)):
                return general(record, stamp)
            if type(src := find_src(record)) is not str or not 0 < len(src) <= SHORT_ID:
                src = _id(src, "src", src_at)
            if type(dst := find_dst(record)) is not str or not 0 < len(dst) <= SHORT_ID:
                dst = _id(dst, "dst", dst_at)
            ts: Any = find_ts and find_ts(record)
            plain = type(ts) is float or type(ts) is int
            usual = plain and first <= ts <= (stamp + DAY) * scale <= last
            ts = ts / scale if usual else seconds(ts, stamp)
            tags = to_tags(find_tags(record)) if find_tags and op == "add" else ()
            return EdgeEvent(src, dst, ts, weight, op, tags)

        return to_edge

    def _id_in(self, role: str, record: Record, stamp: float) -> str:
        value = self.ids[role].find(record)
        if value is None and role in self.time_modes:
            return TIME_MODES[role](self._ts(record, stamp))
        return _id(value, role, self.ids[role])

    def _erasing(self, role: str, id: str, record: Record, stamp: float) -> Event:
        ts = self._erasure_ts(record, stamp)
        return erasing(role, id, ts) if self.is_edge else erasing_in(list(self.ids), role, id, ts)

    def _node_event(self, op: Op, record: Record, stamp: float) -> Event:
        if op == "erase":
            ids = {role: _id_if_any(at.find(record), role, at) for role, at in self.ids.items()}
            if len(roles := [role for role in ids if ids[role]]) != 1:
                needs = "a src or a dst, and not both" if self.is_edge else "an id in one mode only"
                raise BadRecord(f"an erase needs {needs}", "op_field")
            return self._erasing(roles[0], ids[roles[0]], record, stamp)
        src_at, dst_at = self.ids.values()
        if op == "tag":
            dst = _id(dst_at.find(record), "dst", dst_at)
            listed, title, available = (where.find(record) for where in self.listing)
            tags = None if listed is None else to_tags(listed)
            title, available = to_title(title), to_available(available)
            if (tags, title, available) == (None, None, None):
                reason = "no tags, title or `available`; an empty list takes a dst's tags away"
                raise BadRecord(reason, "tags_field")
            ts = self._ts(record, stamp)
            return EdgeEvent("", dst, ts, 1.0, op, tags, title=title, available=available)
        src = _id(src_at.find(record), "src", src_at)
        visitor = _id(self.visitor.find(record), "visitor", self.visitor)
        return EdgeEvent(src, visitor, self._ts(record, stamp), 1.0, op)

    def _erases(self, record: Record) -> bool:
        """Say whether the mapping makes it an erasure, which no filter may hold back."""
        try:
            named = self.op.find(record) if self.op and not self.text else None
        except BadRecord:
            return False
        return named is not None and self.ops.get(table_key(named)) == "erase"

    def _flat_erasure(self, record: object, stamp: float) -> Event | None:
        """Read an erasure in edgewake's own form, which holds under any mapping."""
        if not (self._takes_flat_erasures and isinstance(record, dict)):
            return None
        if record.get("op") != "erase":
            return None
        roles = [role for role in self.ids if record.get(role) not in (None, "")]
        if len(roles) != 1 or self._names_a_node(record):
            return None
        id = to_id(record[roles[0]], roles[0], "op_field")
        return self._erasing(roles[0], id, record, stamp)

    def _names_a_node(self, record: Record) -> bool:
        """Say whether the mapping reads an erasure itself, perhaps with ids of its own making."""
        try:
            ids = [_id_if_any(where.find(record), role, where) for role, where in self.ids.items()]
        except BadRecord:
            return False
        return self._erases(record) and sum(map(bool, ids)) == 1

    def _erasure_ts(self, record: Record, stamp: float) -> float:
        """An erasure does not fail for its own time, if its record has a timestamp."""
        try:
            if self.needs_ts and self.ts and self.ts.find(record) is None:
                return to_seconds(record.get("ts"), "s", stamp)
            return self._ts(record, stamp)
        except BadRecord:
            if not 0 <= stamp <= LAST_TIME:
                raise
        return stamp

    def _op(self, value: object) -> Op:
        op = self.ops.get(table_key(value))
        if op is None:
            raise BadRecord(f"the op is not {', '.join(OPS)} or in `ops`: {quote(value)}", "ops")
        if op in self._refusals:
            raise BadRecord(f"{self._refusals[op]}, and the op is {op}", "op_field")
        return op

    def _ts(self, record: Record, stamp: float) -> float:
        return self._seconds(self.ts.find(record) if self.ts else None, stamp)

    def _seconds(self, value: object, stamp: float) -> float:
        if value is not None:
            return to_seconds(value, self.ts_unit, stamp)
        if self.needs_ts or not 0 <= stamp <= LAST_TIME:
            raise BadRecord("no time", "ts_field")
        return stamp

    def _weight(self, record: Record) -> float:
        value = self.weight.find(record) if self.weight else None
        return 1.0 if value is None else self._weigh(value)

    def _weigh(self, value: object) -> float:
        return self._weight_of.get(table_key(value), 1.0) if self.weights else to_weight(value)


def flat_settings(settings: Settings) -> Settings:
    """Return `settings` without their mapping: they read events in edgewake's own form."""
    unmapped = dict(InputSettings(input_format=settings.input_format))
    text = settings.text and flat_text_field(settings.text)
    return settings.model_copy(update=unmapped | {"text": text})


def flat_text_field(text: str) -> str:
    """Name the field that holds a flat event's text, given the setting `text`."""
    return text if PLAIN_NAME.fullmatch(text) and text not in RESERVED_NAMES else "text"


def _id(value: object, role: str, where: Expression) -> str:
    if where.composite and isinstance(value, list):
        value = ":".join(to_id(part, role, where.setting) for part in value)
    elif type(value) is str and 0 < len(value) <= SHORT_ID:
        return value
    return to_id(value, role, where.setting)


def _id_if_any(value: object, role: str, where: Expression) -> str:
    parts = value if where.composite and isinstance(value, list) else [value]
    return "" if all(part in (None, "") for part in parts) else _id(value, role, where)


def table_key(value: object) -> str:
    """Spell a value as a key of `weights` or `ops`, which TOML makes a string."""
    return value if isinstance(value, str) else quote(value).lower()


def not_an_object(record: object) -> BadRecord:
    return BadRecord(f"the value is not an object: {quote(record)}", "input_format")


def _list_path(explode: Expression | None) -> tuple[str, ...]:
    """Return the path to the list, which is empty if the record is that list."""
    if explode is None or explode.tree["type"] == "current":
        return ()
    if explode.metadata or not (path := path_of(explode.tree)):
        raise EdgewakeError("setting `explode`: give a field, a path such as order.items, or @")
    return path


def _optional(text: str | None, setting: str) -> Expression | None:
    return Expression(text, setting) if text else None


def _id_expressions(settings: Settings) -> dict[str, Expression]:
    if settings.model == "edge":
        return {
            "src": Expression(settings.src_field, "src_field"),
            "dst": Expression(settings.dst_field, "dst_field"),
        }
    fields = settings.mode_fields
    return {
        mode: Expression(
            fields.get(mode, f'"{mode}"'), "mode_fields" if mode in fields else "modes"
        )
        for mode in settings.modes
    }


def refused_ops(settings: Settings) -> dict[str, str]:
    """Return the ops that the model lacks, each with the reason."""
    if settings.model == "tensor":
        ops = ("add",) if settings.text else ("add", "erase")
        return {op: f"a tensor can only {' or '.join(ops)}" for op in OPS if op not in ops}
    if settings.preset == "paper":
        reason = "the preset paper has no dislikes, tags or merges"
        return dict.fromkeys(("dislike", "tag", "merge"), reason)
    return {"merge": "an undirected model cannot merge"} if settings.undirected else {}


def _check_tensor(settings: Settings) -> None:
    modes = settings.modes
    if settings.stop_words and not settings.text:
        raise EdgewakeError("setting `stop_words` needs the setting `text`")
    if settings.model == "edge":
        if modes or settings.text or settings.mode_fields:
            raise EdgewakeError("`modes`, `mode_fields` and `text` need the setting model = tensor")
        return
    if bool(modes) == bool(settings.text):
        raise EdgewakeError("the tensor model needs either the setting `modes` or `text`")
    if modes and (len(modes) < 3 or len(set(modes)) < len(modes)):
        raise EdgewakeError("setting `modes`: give three or more names, all different")
    for mode in modes:
        if not PLAIN_NAME.fullmatch(mode) or mode in RESERVED_NAMES:
            raise EdgewakeError(
                f"setting `modes`: {quote(mode)} cannot name a mode; use up to 64 letters, digits, "
                "_ or -, other than ts, weight and op, and give its field in `mode_fields`"
            )
    if unknown := sorted(settings.mode_fields.keys() - set(modes)):
        raise EdgewakeError(f"setting `mode_fields`: {quote(unknown[0])} is not one of `modes`")


def _check_tables(settings: Settings) -> None:
    if settings.weights and not settings.weight_field:
        raise EdgewakeError("setting `weights` needs `weight_field`, which gives the event's type")
    if max(settings.weights.values(), default=1) > MAX_WEIGHT:
        raise EdgewakeError(f"setting `weights`: a weight is at most {MAX_WEIGHT:g}")
    if settings.ops and not settings.op_field:
        raise EdgewakeError("setting `ops` needs `op_field`")
