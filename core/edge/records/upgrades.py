"""Reads values and messages of every released state format, as if they had today's.

Keys are the same in all formats, and each value shows which it has. An old one is converted
whenever it is read, and overwritten when its node next changes. So there is no moment of
migration for a crash to interrupt.

Formats 1 and 2 state no layout: their rows have the layout of the same number. The scorer declares
how a row goes from one layout to the next.
"""

import numpy as np

from edgewake.core.edge.records import formats
from edgewake.core.edge.scorers.base import Rows, Table
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array

_HEADERS = {"src": formats.SRC_RECORD, "dst": formats.DST_RECORD, "state": formats.SCORER_RECORD}

# As formats 1 and 2 have them.
_OLD_CLOCK = np.dtype([("events", "<i8"), ("time", "<f8")])
_OLD_WORKER = np.dtype(
    [
        *(("epoch", "<i8"), ("random", "<u8"), ("stamp", "<i8"), ("clock", "<f8")),
        *(("budget", "<i8"), ("turn", "<i8"), ("window", [("ts", "<f8"), ("stamp", "<i8")], 31)),
    ]
)
_FORMAT_2_FLAG = 2  # of a src
_FORMAT_1_DELTAS, _FORMAT_2_DELTAS = b"\0", b"\3"  # the kind of a message


def read_rows(
    rows: Rows, table: Table, values: ByteStrings
) -> tuple[Array, Array, ByteStrings, Array]:
    """Split values into their headers, their rows in today's layout, and the rest.

    Also say which rows had an earlier layout.
    """
    header_bytes, rest = values.cut(_HEADERS[table].itemsize)
    headers = header_bytes.to_array(_HEADERS[table])
    if table == "src":
        stated = headers["flags"] & formats.FORMAT_FLAG > 0
        versions = np.where(headers["flags"] & _FORMAT_2_FLAG, 2, 1)
    else:
        stated = rest.sizes % 4 > 0
        versions = np.where(rest.sizes == rows.size(table, 1), 1, 2)
    marks, rest = rest.cut(stated)
    versions[stated] = marks.to_array(np.uint8)
    sizes = {version: rows.size(table, version) for version in {rows.version, *versions.tolist()}}
    data, rest = rest.cut(np.select([versions == each for each in sizes], [*sizes.values()]))
    if table != "src" and rest.sizes.any():
        raise ValueError("a state record is longer than its format allows")
    if len(sizes) == 1:
        return (
            headers,
            rows.upgrade(table, rows.version, data.to_array(np.uint8)),
            rest,
            versions < rows.version,
        )
    upgraded = np.empty((len(headers), sizes[rows.version] // 4), np.float32)
    for version in sizes:
        which = versions == version
        upgraded[which] = rows.upgrade(table, version, data.take(which).to_array(np.uint8))
    return headers, upgraded, rest, versions < rows.version


def read_clock(value: bytes) -> Array:
    """Return one CLOCK_RECORD. An old one has nobody's vote."""
    if len(value) != _OLD_CLOCK.itemsize:
        return np.frombuffer(value, formats.CLOCK_RECORD)
    old = np.frombuffer(value, _OLD_CLOCK)
    return formats.filled(formats.CLOCK_RECORD, old, clock=old["time"], one=0, other=0, ts=-np.inf)


def read_worker(value: bytes) -> tuple[Array, Array]:
    """Return one WORKER_RECORD, and the pool. An old one is whole words, and has nobody's turns."""
    dtype = formats.WORKER_RECORD if len(value) % 8 else _OLD_WORKER
    worker = np.frombuffer(value, dtype, 1)
    if dtype is _OLD_WORKER:
        old, unknown = worker["window"][0], dict.fromkeys(("one", "other", "repeats", "own"), 0)
        window = formats.filled(formats.TURN_RECORD, old, latest=old["ts"], **unknown)
        worker = formats.filled(
            formats.WORKER_RECORD, worker, clamp_from=0, clamp_to=0, window=window
        )
    return worker, np.frombuffer(value, "<i8", offset=dtype.itemsize)


def read_message(data: bytes) -> tuple[int, bytes]:
    """Return the layout of a message's rows, and the message from its kind on."""
    if data[0] > formats.MESSAGE_MARK:
        return data[0] - formats.MESSAGE_MARK, data[1:]
    return (1, _FORMAT_2_DELTAS + data[1:]) if data[:1] == _FORMAT_1_DELTAS else (2, data)
