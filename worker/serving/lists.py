"""A record's lists, packed for a reader's memory.

A dst is held as Python's 64-bit hash of its id. That takes less room than the id, needs no table
that could outlive the dst, and leaves no text behind when it is erased.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from edgewake.schemas.vectors import Packed

_HEAD = struct.Struct("=?fIIII")  # `whole`, `repeats`, and the length of each list of dst


class Lists(NamedTuple):
    """`listed` is a src's shortlist, or a dst's related ones.

    Unless it is `whole`, the record was published without `publish_lists`, and has only `seen`.
    """

    whole: bool = False
    repeats: float = 0.0
    listed: Sequence[int] = ()
    latest: Sequence[int] = ()
    dislikes: Sequence[int] = ()
    seen: Sequence[int] = ()
    weights: Sequence[float] = ()
    kinds: bytes = b""


def pack(record: Packed) -> bytes:
    """Return no bytes for a record with no lists."""
    listed, seen = record.shortlist or record.related or (), record.seen or ()
    if not (whole := record.weights is not None) and not seen:
        return b""
    latest, dislikes = record.latest or (), record.dislikes or ()
    sizes = len(listed), len(latest), len(dislikes), len(seen)
    hashes = struct.pack(f"={sum(sizes)}q", *map(hash, (*listed, *latest, *dislikes, *seen)))
    head = _HEAD.pack(whole, min(max(0, record.repeats or 0), 1), *sizes)
    return b"".join((head, hashes, record.weights or b"", record.kinds or b""))


def unpack(packed: bytes) -> Lists:
    if not packed:
        return Lists()
    whole, repeats, listed, latest, dislikes, seen = _HEAD.unpack_from(packed)
    second, third = listed + latest, listed + latest + dislikes
    end = third + seen
    numbers = struct.unpack_from(f"={end}q{listed}f", packed, _HEAD.size)
    ids = numbers[:listed], numbers[listed:second], numbers[second:third], numbers[third:end]
    return Lists(whole, repeats, *ids, numbers[end:], packed[_HEAD.size + 8 * end + 4 * listed :])


def count_repeats(packed: bytes) -> tuple[float, int]:
    """Return a src's latest edges, weighed by how often it repeats a dst, and their number."""
    if not packed:
        return 0.0, 0
    _, repeats, _, latest, _, _ = _HEAD.unpack_from(packed)
    return repeats * latest, latest


def needle(id: str) -> bytes:
    """Return bytes that are in all packed lists which name a dst."""
    return struct.pack("=q", hash(id))
