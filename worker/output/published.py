"""Reads published vectors back from the output topic, as any consumer could."""

from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import decode_vector
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader, read_records
from edgewake.worker.kafka.topics import Topics, describe


class Table(NamedTuple):
    """The latest vectors of one role, sorted by id."""

    ids: list[str]
    rows: NDArray[np.float32]
    ts: NDArray[np.float64]

    def top(self, query: NDArray[np.float32], count: int) -> list[tuple[str, float]]:
        """Return the ids with the largest dot products."""
        scores = self.rows @ query
        return [(self.ids[i], float(scores[i])) for i in np.argsort(-scores, kind="stable")[:count]]

    def similar(self, node: str, count: int) -> list[tuple[str, float]]:
        """Return the other ids with the largest cosines."""
        lengths = np.linalg.norm(self.rows, axis=1, keepdims=True)
        units = self._replace(rows=self.rows / np.maximum(lengths, np.finfo(np.float32).tiny))
        nearest = units.top(units.rows[self.ids.index(node)], count + 1)
        return [(other, score) for other, score in nearest if other != node][:count]


class Published:
    """The last record of each key, as compaction would leave them."""

    def __init__(self, output_format: str) -> None:
        self._format = output_format
        self._latest: dict[bytes | None, bytes] = {}

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if (value := message.value()) is None:
                self._latest.pop(message.key(), None)
            else:
                self._latest[message.key()] = value

    def tables(self) -> dict[str, Table]:
        """Decode the vectors, by role."""
        by_role: dict[str, list[tuple[str, NDArray[np.float32], float]]] = {}
        for value in self._latest.values():
            role, node, row, ts = decode_vector(self._format, value)
            by_role.setdefault(role, []).append((node, row, ts))
        tables = {}
        for role, entries in sorted(by_role.items()):
            ids, rows, times = zip(*sorted(entries, key=lambda entry: entry[0]), strict=True)
            tables[role] = Table(list(ids), np.stack(rows), np.array(times, np.float64))
        return tables


def read_published(settings: Settings) -> dict[str, Table]:
    """Read all that is committed to the deployment's output topics now."""
    outputs = Topics.of(settings).outputs
    found = describe(make_admin(settings), outputs)
    if missing := [name for name in outputs if name not in found]:
        raise EdgewakeError(
            f"the output topic {missing[0]} does not exist; give the `name` and the output "
            "settings that the worker has"
        )
    partitions = [(name, one.id) for name in outputs for one in found[name].partitions]
    with closing(OffsetReader(settings, "read_committed")) as reader:
        spans = reader.spans(partitions)
    published = Published(settings.output_format)
    published.add(read_records(settings, spans, run_on=True))
    if not (tables := published.tables()):
        raise EdgewakeError(f"{' and '.join(outputs)} holds no vectors yet")
    return tables
