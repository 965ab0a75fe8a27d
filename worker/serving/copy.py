"""The latest record of each key of the output topics, less those that are no vectors."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

import numpy as np
from confluent_kafka import Message

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.vectors import (
    Layout,
    Packed,
    decode_record,
    floats,
    format_of,
    parse_key,
    read_layout,
)
from edgewake.worker.serving.index import VectorIndex
from edgewake.worker.serving.lists import Numbering

BATCH = 128  # records, whose ids stay in the CPU's cache. A query may wait for one batch
MANY = 100  # so many strays with no vector among them are no accident


class FairLock:
    """A thread that waits goes next. With a plain lock, queries in a row would starve updates."""

    def __init__(self) -> None:
        self._turn, self._lock = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._turn:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class VectorCopy:
    """One thread applies records to it. Any other holds `lock` while it reads `indexes`.

    No setting tells a reader how long the vectors are, and the first record may be a stray. So
    each length is kept apart, and the one that most records have is the deployment's.
    """

    def __init__(self, output_format: str, keeps_signs: bool = True) -> None:
        self.indexes: dict[str, VectorIndex] = {}  # by role; replaced, and never changed in place
        self.lock = FairLock()
        self.skipped = 0
        self._format, self._keeps_signs = output_format, keeps_signs
        self._by_length: dict[int, dict[str, VectorIndex]] = defaultdict(dict)
        self._numberings: dict[int, Numbering] = defaultdict(Numbering)
        self._layouts: dict[int, Layout] = {}
        self._stated: set[int] = set()  # the lengths whose layout a header has given
        self._lengths: Counter[int] = Counter()
        self._strays = 0
        self._other_format: str | None = None

    def __len__(self) -> int:
        return sum(map(len, self.indexes.values()))

    def apply(self, messages: Iterable[Message]) -> None:
        unread = iter(messages)
        while batch := list(islice(unread, BATCH)):
            self._apply(self._decode(batch))

    def _apply(self, decoded: list[Packed | tuple[str, str]]) -> None:
        records = [one for one in decoded if not isinstance(one, tuple)]
        all_finite = _are_finite(records)
        changes: dict[tuple[int, str], dict[str, Packed | None]] = defaultdict(dict)
        for one in decoded:
            if isinstance(one, tuple):
                for length in self._lengths:
                    changes[length, one[0]][one[1]] = None
            elif all_finite or _are_finite([one]):
                changes[len(one.vector) // 4, one.role][one.id] = one
                self._lengths[len(one.vector) // 4] += 1
            else:
                self._strays += 1
        length, count = self._lengths.most_common(1)[0] if self._lengths else (0, 0)
        with self.lock:
            for (each, role), changed in changes.items():
                self._index(each, role).update(changed)
            for index in self._by_length[length].values():
                if index.layout != self._layouts.get(length, index.layout):
                    index.change_layout(self._layouts[length])
            self.indexes = {
                role: one for role, one in sorted(self._by_length[length].items()) if one
            }
        numbering, indexes = self._numberings[length], self._by_length[length].values()
        if garbage := numbering.find_garbage(one for index in indexes for one in index.packed):
            with self.lock:
                numbering.release(garbage)
        self.skipped = self._strays + self._lengths.total() - count

    def _decode(self, messages: Iterable[Message]) -> list[Packed | tuple[str, str]]:
        """Return each record, or the role and id of a tombstone."""
        decoded: list[Packed | tuple[str, str]] = []
        for message in messages:
            key, value = message.key() or b"", message.value()
            try:
                if value is None:
                    decoded.append(parse_key(key))
                    continue
                decoded.append(record := decode_record(self._format, key, value))
                if len(record.vector) // 4 not in self._stated:
                    self._learn_layout(message, record)
            except EdgewakeError:
                self._strays += 1
                if value and not (self._lengths or self._other_format):
                    self._other_format = format_of(key, value)
        return decoded

    def _learn_layout(self, message: Message, record: Packed) -> None:
        """The topic may hold records from before the header, when a dst of the default preset was
        known by its last number.
        """
        length = len(record.vector) // 4
        if layout := read_layout(message.headers() or (), length):  # type: ignore[arg-type]
            self._layouts[length] = layout
            self._stated.add(length)
        elif record.role == "dst" and length >= 64 and length not in self._layouts:
            default = Layout(length // 4, length - length // 4 - 10, 10)
            is_default = floats(record.vector)[-1] == 1
            self._layouts[length] = default if is_default else Layout(length, 0, 0)

    def _index(self, length: int, role: str) -> VectorIndex:
        indexes = self._by_length[length]
        if role not in indexes:
            layout = self._layouts.get(length, Layout(length, 0, 0))
            indexes[role] = VectorIndex(role, layout, self._numberings[length], self._keeps_signs)
        elif indexes[role].layout != self._layouts.get(length, indexes[role].layout):
            indexes[role].change_layout(self._layouts[length])
        return indexes[role]

    def mismatch(self) -> str | None:
        """Name the settings to check, if no record is a vector and they seem to be the cause."""
        if self._lengths or not (self._other_format or self._strays > MANY):
            return None
        found = f", but some have the format {self._other_format}" if self._other_format else ""
        return (
            f"no record of the output is a vector in the format {self._format}{found}; "
            "check the settings `output_format` and `output_topic`"
        )


def _are_finite(records: list[Packed]) -> bool:
    numbers = b"".join([one.vector for one in records] + [one.weights or b"" for one in records])
    return bool(np.isfinite(floats(numbers)).all())
