"""The edge model's state records: their keys and formats. See docs/development.md.

A row follows the header of a src, a dst or the scorer, and a byte with the version of its layout.
"""

import numpy as np

from edgewake.core.edge.graph.clock import WINDOW
from edgewake.core.edge.sampling.sampler import CHUNK_EDGES
from edgewake.core.native.structs import Array

# A key's first byte. The last three kinds are shared, and the others private.
SRC_KEY, CHUNK_KEY, COPY_KEY, WORKER_KEY, ERASURE_KEY = b"s", b"c", b"f", b"w", b"g"
SWEEP_KEY, RECENT_KEY = b"e", b"r"
DST_KEY, CLOCK_KEY, SCORER_KEY = b"d", b"t", b"l"

_SEEN = [("tag", "<i8"), ("stamp", "<i8"), ("seen", "<f8"), ("ts", "<f8"), ("tick", "<i8")]
SRC_RECORD = np.dtype([*_SEEN, ("moved", "<f4"), ("chunk", "<i4"), ("flags", "u1")])
PAIRED_FLAG, FORMAT_FLAG = 1, 4  # the src has a twin; always set
DST_RECORD = np.dtype(
    [
        *_SEEN,
        ("moved", "<f4"),
        ("generation", "<u4"),
        ("moved_tick", "<i8"),
        ("trained", "<i8"),
        ("epoch", "<i8"),
    ]
)
COPY_OWNER = np.dtype([("shard", "<i4"), ("epoch", "<i8")])
COPY_RECORD = np.dtype([("tag", "<i8"), ("stamp", "<i8")])
CHUNK_RECORD = np.dtype([("epoch", "<i8"), ("edges", "u1")])
EDGE_RECORD = np.dtype(
    [
        ("stamp", "<i8"),
        ("seen", "<f8"),
        ("weight", "<f4"),
        ("count", "<u4"),
        ("src_leaf", "<i8"),
        ("dst_leaf", "<i8"),
        ("generation", "<u4"),
        ("size", "<u2"),
    ]
)
_VOTER = [("one", "<u2"), ("other", "<u2")]
CLOCK_RECORD = np.dtype(
    [("events", "<i8"), ("time", "<f8"), ("clock", "<f8"), *_VOTER, ("ts", "<f8")]
)
RECENT_NAME = np.dtype([("shard", "<i4"), ("node", "<i8"), ("stamp", "<i8")])
RECENT_RECORD = np.dtype([("other", "<i8"), ("kind", "u1")])
SCORER_RECORD = np.dtype([("epoch", "<i8"), ("stamp", "<i8")])
TURN_RECORD = np.dtype(
    [("ts", "<f8"), ("stamp", "<i8"), *_VOTER, ("latest", "<f8"), ("repeats", "u1"), ("own", "?")]
)
WORKER_RECORD = np.dtype(  # the pool follows
    [
        ("epoch", "<i8"),
        ("random", "<u8"),
        ("stamp", "<i8"),
        ("clock", "<f8"),
        ("budget", "<i8"),
        ("turn", "<i8"),
        ("clamp_from", "<i8"),
        ("clamp_to", "<i8"),
        ("window", TURN_RECORD, WINDOW),
    ]
)
MESSAGE_MARK = 128  # a message between workers starts with this plus the version of its layout


def most_bytes(src_width: int, dst_width: int, id_bytes: int) -> tuple[int, int, int]:
    """Bound the records of a src, a closed chunk and a dst, with their keys."""
    key = 1 + COPY_OWNER.itemsize + id_bytes
    chunk = key + CHUNK_RECORD.itemsize + CHUNK_EDGES * (EDGE_RECORD.itemsize + id_bytes)
    src = SRC_RECORD.itemsize + 1 + 4 * src_width + chunk
    return src, chunk, key + DST_RECORD.itemsize + 1 + 4 * dst_width


def shard_key(kind: bytes, shard: int) -> bytes:
    return kind + shard.to_bytes(4, "little")


def filled(dtype: np.dtype[np.void], source: Array, **columns: Array | float) -> Array:
    """Make records of `dtype` from `columns`, and from the like-named fields of `source`."""
    result = np.empty(len(source), dtype)
    for name in dtype.names or ():
        result[name] = columns[name] if name in columns else source[name]
    return result
