"""Many byte strings in one array, which is how they cross into kernels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from edgewake.core.native.intrinsics import copy_bytes, prefetch
from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.structs import Array

Ids = Iterable[str | int]


@lean_kernel
def _copy(target: Array, to: Array, source: Array, starts: Array, sizes: Array) -> None:
    for i in range(len(sizes)):
        prefetch(source, starts[min(i + 8, len(sizes) - 1)])
        copy_bytes(target, to[i], source, starts[i], sizes[i])


@lean_kernel
def _cut(starts: Array, sizes: Array, out: Array) -> bool:
    """From the sizes of the fronts, write the starts and sizes of the rests. Say if they fit."""
    fit = True
    for i in range(len(sizes)):
        out[1, i], out[2, i] = starts[i] + out[0, i], sizes[i] - out[0, i]
        fit &= 0 <= out[0, i] <= sizes[i]
    return fit


class ByteStrings(NamedTuple):
    """Byte strings: each has a start and a size, as int64, in one writable array of bytes."""

    data: Array
    starts: Array
    sizes: Array

    @classmethod
    def packed(cls, data: Array, sizes: Array) -> Self:
        """Cut strings that lie end to end in `data`, of any type. Sizes count bytes."""
        sizes = sizes.astype(np.int64)
        return cls(data.reshape(-1).view(np.uint8), sizes.cumsum() - sizes, sizes)

    @classmethod
    def checked(cls, data: Array, sizes: Array) -> Self:
        """Do as `packed`, for sizes that were read from a record."""
        if sizes.sum() != data.nbytes:
            raise ValueError("the ids in a state record do not have the sizes that it states")
        return cls.packed(data, sizes)

    @classmethod
    def of_bytes(cls, strings: Sequence[bytes]) -> Self:
        sizes = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls.packed(np.frombuffer(bytearray().join(strings), np.uint8), sizes)

    @classmethod
    def of_rows(cls, rows: Array) -> Self:
        """Make a string of each row, or record, of an array."""
        size = rows.nbytes // max(len(rows), 1)
        return cls.packed(np.ascontiguousarray(rows), np.full(len(rows), size))

    @classmethod
    def of_table(cls, table: Array, rows: Array) -> Self:
        """Make a string of some rows of a table, without copying them."""
        size = table.shape[1] * table.itemsize
        data = table.reshape(-1).view(np.uint8)
        return cls(data, rows.astype(np.int64) * size, np.full(len(rows), size))

    @classmethod
    def concatenate(cls, parts: Sequence["ByteStrings"]) -> Self:
        """List the strings of one part after those of another."""
        data, starts, sizes = zip(*parts, strict=True)
        offsets = np.cumsum([0, *map(len, data[:-1])])
        moved = [each + offset for each, offset in zip(starts, offsets, strict=True)]
        return cls(np.concatenate(data), np.concatenate(moved), np.concatenate(sizes))

    def starting(self, prefix: bytes) -> Array:
        """Find the strings whose first byte is `prefix`."""
        return np.flatnonzero(self.data[self.starts] == ord(prefix))

    def take(self, which: Array | slice) -> "ByteStrings":
        return ByteStrings(self.data, self.starts[which], self.sizes[which])

    def cut(self, sizes: Array | int) -> tuple["ByteStrings", "ByteStrings"]:
        """Split each string after its first `sizes` bytes."""
        out = np.empty((3, len(self.sizes)), np.int64)
        out[0] = sizes
        if not _cut(self.starts, self.sizes, out):
            raise ValueError("a state record is shorter than its format requires")
        return ByteStrings(self.data, self.starts, out[0]), ByteStrings(self.data, out[1], out[2])

    def grouped(self, counts: Array) -> "ByteStrings":
        """Merge runs of `counts` strings, which must lie end to end from the start of the data."""
        bounds = np.concatenate(([0], np.cumsum(self.sizes)))[np.cumsum(counts)]
        return ByteStrings.packed(self.data, np.diff(bounds, prepend=0))

    def to_array(self, dtype: Any) -> Array:
        """Read all the strings, end to end, as one array."""
        array: Array = join(self).data.view(dtype)
        return array

    def to_bytes(self) -> list[bytes]:
        """List the strings, which must lie end to end from the start of the data."""
        data = self.data.tobytes()
        return [data[start:end] for start, end in pairwise([*self.starts.tolist(), len(data)])]

    def to_text(self) -> list[str]:
        """One `split` is three times as fast as slices, and will do unless a string has a NUL."""
        ends = (self.sizes + 1).cumsum()
        data = np.zeros(ends[-1] if len(ends) else 0, np.uint8)
        _copy(data, ends - self.sizes - 1, *self)
        *texts, _ = str(data.data, "utf-8").split("\0")
        return texts if len(texts) == len(ends) else [one.decode() for one in join(self).to_bytes()]


def _listed(ids: Ids) -> list[Any]:
    if isinstance(ids, str | bytes):
        raise ValueError("expected a sequence of ids, not one string")
    return list(ids.tolist() if isinstance(ids, np.ndarray) else ids)


def as_texts(ids: Ids) -> list[str]:
    """An integer stands for its digits."""
    listed = _listed(ids)
    for kind in set(map(type, listed)):
        if kind is bool or not issubclass(kind, str | Integral):
            raise ValueError(f"an id is a string or an integer, not {kind.__name__}")
    return list(map(str, listed))


def encode(ids: Ids) -> ByteStrings:
    """Turn ids into UTF-8. An integer stands for its digits."""
    texts = _listed(ids)
    try:
        joined = "".join(texts)
    except TypeError:
        texts = as_texts(texts)
        joined = "".join(texts)
    if not joined.isascii():
        return ByteStrings.of_bytes([text.encode() for text in texts])
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    return ByteStrings.packed(np.frombuffer(bytearray(joined, "ascii"), np.uint8), sizes)


def blocks(items: Array, size: int = 4096) -> Iterator[Array]:
    """Cut an array into parts whose temporaries stay in the CPU's cache."""
    return (items[start : start + size] for start in range(0, len(items), size))


def join(*parts: ByteStrings) -> ByteStrings:
    """Concatenate the i-th strings of all parts, for each i. The results lie end to end."""
    first, *others = parts
    sizes = sum((part.sizes for part in others), first.sizes)
    ends = sizes.cumsum()
    joined = ByteStrings(np.empty(ends[-1] if len(ends) else 0, np.uint8), ends - sizes, sizes)
    _copy(joined.data, to := joined.starts, *first)
    for before, part in pairwise(parts):
        _copy(joined.data, to := to + before.sizes, *part)
    return joined
