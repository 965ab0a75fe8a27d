"""Reads the edge model's records and messages of state format 1. No other module knows of it.

Keys are the same in both formats, and each value shows which it has. An old value is converted
whenever it is read, and overwritten when its node next changes. So there is no moment of
migration for a crash to interrupt.

Only the default preset's rows differ. A converted row gives the vector that it gave before. Its
id hash keeps its 24 bits, and so its signs; successors and favourites start empty.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from edgewake.core.edge.replication import messages
from edgewake.core.edge.scorers.default import layout, mixing
from edgewake.core.edge.scorers.presets import DEFAULT, Preset
from edgewake.core.edge.state import edge_records as records
from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array

Value = TypeVar("Value", bytes, bytes | None)

_EMBEDDING, _WIDTH, _RECENT, _PARTS, _FEATURES, _POOL = 32, 68, 6, 19, 7, 640
_DELTAS = 0  # the kind of a message
_SQUARES_PER_EVENT = 0.3  # about what an event adds to AdaGrad's sum, which format 1 lacks

_SRC_ROW = np.dtype(
    [
        ("embedding", "<f4", _EMBEDDING),
        ("recent", "<f4", _RECENT),
        ("features", "<f4", _FEATURES),
        ("mixing", "<f4", _PARTS),
        *((name, "<f4") for name in ("events", "pace", "paced_at", "answered")),
    ]
)
_DST_ROW = np.dtype(
    [
        ("embedding", "<f4", _EMBEDDING),
        ("counts", "<f4", layout.COUNTS),
        ("id_hash", "<f4"),
        ("senders", "<f4", layout.SENDERS),
        ("serials", "<f4", layout.SENDERS),
        ("unused", "<f4", 20),
    ]
)
_NEW_PARTS = [*range(layout.SEEN + 1), layout.OFFSET]  # where each of the 19 parts now is
_FLAGS = records.SRC_RECORD.itemsize - 1
_OLD_SIZES = {
    records.DST_KEY: records.DST_RECORD.itemsize + 4 * _WIDTH,
    records.WORKER_KEY: records.WORKER_RECORD.itemsize + 8 * _POOL,
    records.SCORER_KEY: records.SCORER_RECORD.itemsize + 8 * (2 * _PARTS * _FEATURES + 2),
}


def _has_old_rows(preset: Preset) -> bool:
    return (preset.scorer, preset.dim) == (DEFAULT.scorer, DEFAULT.dim)


def upgrade_records(preset: Preset, keys: Sequence[bytes], values: Sequence[Value]) -> list[Value]:
    """Return the values, with those of format 1 converted."""
    upgraded = list(values)
    if _has_old_rows(preset):
        for at, value in _converted(keys, values).items():
            upgraded[at] = value
    return upgraded


def _converted(keys: Sequence[bytes], values: Sequence[bytes | None]) -> dict[int, bytes]:
    """Convert the old values, a kind at a time, and return them by their places."""
    old: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for at, (key, value) in enumerate(zip(keys, values, strict=True)):
        if value and _is_old(key[:1], value):
            old[key[:1]][at] = value
    new: dict[int, bytes] = {}
    for kind, found in old.items():
        converted = _CONVERTERS[kind](ByteStrings.of_bytes([*found.values()]))
        new.update(zip(found, converted.to_bytes(), strict=True))
    return new


def _is_old(kind: bytes, value: bytes) -> bool:
    if kind == records.SRC_KEY:
        return value[_FLAGS : _FLAGS + 1] in (b"\0", b"\1")
    return len(value) == _OLD_SIZES.get(kind)


def upgrade_message(preset: Preset, data: bytes) -> bytes:
    """Return a mailbox message, converted if it is of format 1."""
    if data[:1] != bytes([_DELTAS]):
        return data
    data = bytes([messages.DELTAS]) + data[1:]
    if not _has_old_rows(preset):
        return data
    old = messages.decode(data, _WIDTH)
    entries = np.zeros(len(old.entries), messages.entry_type(messages.DELTAS, preset.dst_width))
    for name in ("generation", "visited", "ts"):
        entries[name] = old.entries[name]
    for side in ("start", "end"):
        for name in ("tick", "trained"):
            entries[side][name] = old.entries[side][name]
        entries[side]["rows"] = _dst_rows(np.ascontiguousarray(old.entries[side]["rows"]))
    return messages.encode_whole(old._replace(entries=entries))


def _numbers(*parts: Array) -> Array:
    """Lay arrays side by side, as rows of float32."""
    return np.hstack(
        [np.ascontiguousarray(each).view("<f4").reshape(len(each), -1) for each in parts]
    )


def _context(recent: Array) -> Array:
    """Format 1's context was signs hashed from each recent id, fading by 0.7."""
    bits = recent.astype(np.uint64) + np.uint64(2 * layout.WRAP)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    low = ((bits ^ bits >> np.uint64(31)) >> np.uint64(1)).astype("<u4")
    ones = np.unpackbits(low[..., None].view(np.uint8), axis=2, bitorder="little")
    weights = ((recent > 0) * 0.7 ** np.arange(_RECENT) / np.sqrt(_EMBEDDING)).astype(np.float32)
    context: Array = np.einsum("nr,nrd->nd", weights, 2 * ones.astype(np.float32) - 1)
    return context


def _src_rows(rows: Array) -> Array:
    old, new = rows.view(_SRC_ROW)[:, 0], np.zeros(len(rows), layout.SRC_FIELDS)
    for name in ("events", "pace", "paced_at", "answered"):
        new[name] = old[name]
    new["features"][:, :_FEATURES] = old["features"]
    new["recent"][:, :_RECENT] = old["recent"]
    new["recent_weights"] = new["recent"] > 0
    new["mixing"][:, _NEW_PARTS] = old["mixing"]
    new["squares"] = _SQUARES_PER_EVENT * old["events"]
    return _numbers(old["embedding"], new, _context(old["recent"]))


def _dst_rows(rows: Array) -> Array:
    old, new = rows.view(_DST_ROW)[:, 0], np.zeros(len(rows), layout.DST_FIELDS)
    for name in ("counts", "id_hash", "senders", "serials"):
        new[name] = old[name]
    new["squares"] = _SQUARES_PER_EVENT * old["counts"][:, layout.HALF_LIVES - 1]
    return _numbers(old["embedding"], new, np.zeros_like(old["embedding"]))


def _src_values(values: ByteStrings) -> ByteStrings:
    headers, rows, chunks = records.read_rows(values, records.SRC_RECORD, _WIDTH)
    headers["flags"] |= records.FORMAT_FLAG
    return join(ByteStrings.of_rows(headers), ByteStrings.of_rows(_src_rows(rows)), chunks)


def _dst_values(values: ByteStrings) -> ByteStrings:
    headers, rows, _ = records.read_rows(values, records.DST_RECORD, _WIDTH)
    return join(ByteStrings.of_rows(headers), ByteStrings.of_rows(_dst_rows(rows)))


def _worker_values(values: ByteStrings) -> ByteStrings:
    """The pool's first part is today's pool."""
    return join(values.cut(records.WORKER_RECORD.itemsize + 8 * layout.POOL)[0])


def _scorer_values(values: ByteStrings) -> ByteStrings:
    """Keep the mixing weights, but count no updates, so that they adapt at the full rate."""
    headers, rest = values.cut(records.SCORER_RECORD.itemsize)
    old = rest.to_array("<f8").reshape(len(rest.sizes), -1)
    new = np.repeat(mixing.first_state(), len(old))
    weights, squares = old[:, :-2].reshape(len(old), 2, _PARTS, _FEATURES).swapaxes(0, 1)
    new["weights"][:, _NEW_PARTS, :_FEATURES] = weights
    new["squares"][:, _NEW_PARTS, :_FEATURES] = squares
    new["turn"] = old[:, -1]
    return join(headers, ByteStrings.of_rows(new))


_CONVERTERS: dict[bytes, Callable[[ByteStrings], ByteStrings]] = {
    records.SRC_KEY: _src_values,
    records.DST_KEY: _dst_values,
    records.WORKER_KEY: _worker_values,
    records.SCORER_KEY: _scorer_values,
}
