"""Maps a decoded record to an event, as the input settings say."""

import re
from collections.abc import Mapping
from typing import Any

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import MAX_ID_BYTES, EdgeEvent, Event, Op, TextEvent, TupleEvent
from edgewake.schemas.expressions import Expression
from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.input import InputSettings
from edgewake.schemas.values import LAST_TIME, MAX_WEIGHT, quote, to_id, to_seconds, to_weight

Record = Mapping[str, Any]

PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # safe in a key and in a topic's name
RESERVED_NAMES = ("ts", "weight", "op")
OPS: dict[str, Op] = {"add": "add", "remove": "remove", "erase": "erase"}


class Mapper:
    """The compiled input settings. Raises EdgewakeError if they are wrong."""

    def __init__(self, settings: Settings) -> None:
        _check_tensor(settings)
        _check_tables(settings)
        self.is_edge = settings.model == "edge"
        self.ids = _id_expressions(settings)
        self.text = _optional(None if self.is_edge else settings.text, "text")
        self.ts = _optional(settings.ts_field, "ts_field")
        self.ts_unit = settings.ts_unit
        self.needs_ts = settings.ts_field not in ("ts", "")
        weight = "weight" if settings.weight_field is None else settings.weight_field
        self.weight = _optional(weight, "weight_field")
        self.weights = settings.weights
        self.op = _optional(settings.op_field, "op_field")
        self.ops = OPS | settings.ops
        self.filter = _optional(settings.filter, "filter")

    def expressions(self) -> list[Expression]:
        """List every expression in use."""
        others = (self.text, self.ts, self.weight, self.op, self.filter)
        return [*self.ids.values(), *filter(None, others)]

    def is_flat(self) -> bool:
        """Say whether each value is a top-level field of its own, taken as it is."""
        names = [expression.name for expression in self.expressions()]
        distinct = None not in names and len(set(names)) == len(names)
        return distinct and not self.filter and not self.weights and self.ops == OPS

    def to_event(self, record: object, stamp: float) -> Event | None:
        """Return the event, or None if it is filtered. Raises BadRecord.

        `stamp` is the record's timestamp in seconds, and negative if it has none.
        """
        if not isinstance(record, dict):
            raise BadRecord(f"the value is not an object: {quote(record)}", "input_format")
        if self.filter and not self.filter.holds(record):
            return None
        op = self._op(record)
        if op == "erase":
            return self._erasure(record, stamp)
        if self.text:
            text = self.text.find(record)
            if not isinstance(text, str):
                raise BadRecord(f"the text is missing or not a string: {quote(text)}", "text")
            return TextEvent(text, self._ts(record, stamp), self._weight(record))
        ids = [_id(where.find(record), role, where) for role, where in self.ids.items()]
        if self.is_edge:
            return EdgeEvent(ids[0], ids[1], self._ts(record, stamp), self._weight(record), op)
        return TupleEvent(tuple(ids), self._ts(record, stamp), self._weight(record))

    def _erasure(self, record: Record, stamp: float) -> EdgeEvent:
        src, dst = (_id_if_any(where.find(record), role, where) for role, where in self.ids.items())
        if bool(src) == bool(dst):
            raise BadRecord("an erase needs a src or a dst, and not both", "op_field")
        return EdgeEvent(src, dst, self._ts(record, stamp), 1.0, "erase")

    def _op(self, record: Record) -> Op:
        value = self.op.find(record) if self.op else None
        if value is None:
            return "add"
        op = self.ops.get(_table_key(value))
        if op is None:
            raise BadRecord(f"the op is not add, remove, erase or in `ops`: {quote(value)}", "ops")
        if op != "add" and not self.is_edge:
            raise BadRecord(f"a tensor can only add, and the op is {op}", "op_field")
        return op

    def _ts(self, record: Record, stamp: float) -> float:
        value = self.ts.find(record) if self.ts else None
        if value is not None:
            return to_seconds(value, self.ts_unit, stamp)
        if self.needs_ts or not 0 <= stamp <= LAST_TIME:
            raise BadRecord("no time", "ts_field")
        return stamp

    def _weight(self, record: Record) -> float:
        value = self.weight.find(record) if self.weight else None
        if value is None:
            return 1.0
        return self.weights.get(_table_key(value), 1.0) if self.weights else to_weight(value)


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
    elif type(value) is str and 0 < len(value) <= MAX_ID_BYTES // 4:
        return value
    return to_id(value, role, where.setting)


def _id_if_any(value: object, role: str, where: Expression) -> str:
    parts = value if where.composite and isinstance(value, list) else [value]
    return "" if all(part in (None, "") for part in parts) else _id(value, role, where)


def _table_key(value: object) -> str:
    """Spell a value as a key of `weights` or `ops`, which TOML makes a string."""
    return value if isinstance(value, str) else quote(value).lower()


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


def _check_tensor(settings: Settings) -> None:
    modes = settings.modes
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
