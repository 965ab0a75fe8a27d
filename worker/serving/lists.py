"""A record's lists, packed for a reader's memory, with a small number in the place of each id."""

import struct
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgewake.schemas.vectors import Packed

Slots = NDArray[np.intp]

LEAST_GARBAGE = 1000

# The bytes of a number, which are 0 for a record without `publish_lists`; `repeats` in 255ths; and
# the lengths of the first three lists. The weights and kinds follow, and then all the numbers.
_HEAD = struct.Struct("=BBBHI")
_HEAD_FIELDS = np.dtype(
    {
        "names": ["size", "repeats", "listed", "latest", "dislikes"],
        "formats": ["u1"] * 3 + ["u2", "u4"],
    }
)
_TYPES = {0: "<u4", 2: "<u2", 4: "<u4"}
_NO_SLOTS = np.zeros(0, np.intp)


class Lists(NamedTuple):
    """Each list has the slots of dst, with -1 for one that is not there.

    `listed` is a src's shortlist, or a dst's related ones. Unless it is `whole`, the record was
    published without `publish_lists`, and has only `seen`.
    """

    whole: bool = False
    listed: Slots = _NO_SLOTS
    latest: Slots = _NO_SLOTS
    dislikes: Slots = _NO_SLOTS
    seen: Slots = _NO_SLOTS
    weights: NDArray[np.float32] = np.zeros(0, np.float32)
    kinds: bytes = b""


class Numbering(dict[str | int, int]):
    """Numbers the dst. One that has left is known by Python's hash of its id, and leaves no text.

    A list may be read before the dst that it names, so a number lasts for as long as it is listed.
    """

    def __init__(self) -> None:
        self._slots = np.full(1024, -1, np.intp)  # by number
        self._free: list[int] = []
        self._departed = 0

    def __missing__(self, id: str) -> int:
        if (number := self.get(hash(id))) is None:
            self[id] = number = self._free.pop() if self._free else len(self)
            if number == len(self._slots):
                self._slots = np.pad(self._slots, (0, number), constant_values=-1)
        return number

    def place(self, id: str, slot: int) -> None:
        """Note the slot of a dst, or -1 as it leaves."""
        number = self[id]
        del self[id if id in self else hash(id)]
        self[id if slot >= 0 else hash(id)], self._slots[number] = number, slot
        self._departed += slot < 0

    def pack(self, records: Sequence[Packed]) -> list[bytes]:
        """Return no bytes for a record with no lists."""
        lists = [
            (
                one.shortlist or one.related or (),
                one.latest or (),
                one.dislikes or (),
                one.seen or (),
            )
            for one in records
        ]
        ids = chain.from_iterable(chain.from_iterable(lists))
        numbers = np.fromiter(map(self.__getitem__, ids), np.uint32)
        narrow = numbers.astype("<u2" if len(self._slots) <= 1 << 16 else "<u4")
        data, size, packed, at = narrow.tobytes(), narrow.itemsize, [], 0
        for one, (listed, latest, dislikes, seen) in zip(records, lists, strict=True):
            start, at = at, at + len(listed) + len(latest) + len(dislikes) + len(seen)
            if one.weights is None:
                own = numbers[at - len(seen) : at].astype("<u4").tobytes() if seen else b""
                packed.append(own and bytes(_HEAD.size) + own)
                continue
            repeats = round(255 * (one.repeats or 0))
            head = _HEAD.pack(size, repeats, len(listed), len(latest), len(dislikes))
            kinds = one.kinds or bytes(len(listed))
            packed.append(b"".join((head, one.weights, kinds, data[size * start : size * at])))
        return packed

    def unpack(self, packed: bytes) -> Lists:
        if not packed:
            return Lists()
        size, _, listed, latest, dislikes = _HEAD.unpack_from(packed)
        slots, second, third = (
            self._slots[_numbers(packed)],
            listed + latest,
            listed + latest + dislikes,
        )
        lists = slots[:listed], slots[listed:second], slots[second:third], slots[third:]
        weights = np.frombuffer(packed, "<f4", listed, _HEAD.size)
        kinds = packed[_HEAD.size + 4 * listed : _HEAD.size + 5 * listed]
        return Lists(size > 0, *lists, weights, kinds)

    def find_garbage(self, every: Iterable[bytes]) -> list[str | int]:
        """Once many dst have left, return the keys of those that none of the packed lists names."""
        if self._departed < max(LEAST_GARBAGE, len(self) // 2):
            return []
        used, self._departed = self._slots >= 0, 0
        for packed in filter(None, every):
            used[_numbers(packed)] = True
        return [key for key, number in self.items() if not used[number]]

    def release(self, keys: Iterable[str | int]) -> None:
        self._free += map(self.pop, keys)


def _numbers(packed: bytes) -> NDArray[np.unsignedinteger]:
    return np.frombuffer(packed, _TYPES[packed[0]], offset=_HEAD.size + 5 * packed[2])


def _heads(every: Sequence[bytes]) -> NDArray[np.void]:
    return np.frombuffer(b"".join([packed[: _HEAD.size] for packed in every]), _HEAD_FIELDS)


def count_repeats(every: Sequence[bytes]) -> NDArray[np.int64]:
    """Sum the latest edges of some src: weighed by how often each repeats a dst, and in all."""
    heads = _heads(every)
    latest = heads["latest"].astype(np.int64)
    return np.array([heads["repeats"] @ latest, 255 * latest.sum()])


class Mentions(NamedTuple):
    """Each place where a dst is listed: in whose lists, in which, and its weight if it has one."""

    owners: Slots
    which: Slots  # 0 for `listed`, 1 for `latest`, 2 for `dislikes` and 3 for `seen`
    weights: NDArray[np.float32]


def find_mentions(every: Sequence[bytes], number: int) -> Mentions:
    """Search the bytes for a dst's number, and keep the matches that lie where numbers do."""
    data = np.frombuffer(b"".join((*every, bytes(_HEAD.size))), np.uint8)
    sizes = np.fromiter(map(len, every), np.intp, len(every))
    ends = np.cumsum(sizes)

    def read(dtype: DTypeLike, places: Slots) -> NDArray[Any]:
        return data.take(places[:, None] + np.arange(np.dtype(dtype).itemsize)).view(dtype)[:, 0]

    pairs = (data[odd : len(data) - (len(data) + odd) % 2].view("<u2") for odd in (0, 1))
    places = np.concatenate(
        [2 * np.flatnonzero(one == number % 65536) + odd for odd, one in enumerate(pairs)]
    )
    places = places[places < sizes.sum()]
    owners = np.searchsorted(ends, places, "right")
    starts = (ends - sizes)[owners]
    heads = read(_HEAD_FIELDS, starts)
    bounds = np.cumsum([heads[name] for name in ("listed", "latest", "dislikes")], 0, np.intp)
    is_narrow = heads["size"] == 2
    at, rest = np.divmod(places - starts - _HEAD.size - 5 * bounds[0], np.where(is_narrow, 2, 4))
    found = (
        (at >= 0) & (rest == 0) & np.where(is_narrow, number < 65536, read("<u4", places) == number)
    )
    which = (at >= bounds).sum(axis=0)[found]
    weights = read("<f4", (starts + _HEAD.size + 4 * at)[found] * (which == 0))
    return Mentions(owners[found], which, np.where(which == 0, weights, 0))
