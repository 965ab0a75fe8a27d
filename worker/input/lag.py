"""How far a worker is behind its input."""

from collections.abc import Iterable
from typing import NamedTuple

from edgewake.worker.clock import Clock
from edgewake.worker.input.partition_buffers import PartitionBuffer


class Lag(NamedTuple):
    """The input records that wait to be learned, and the age of the one being read."""

    records: int = 0
    seconds: float = 0.0


def measure_lag(buffers: Iterable[PartitionBuffer], timestamp: float, clock: Clock) -> Lag:
    """`timestamp` is that of the record being read, or 0 if there has been none.

    A worker that is caught up has no lag, however old its last record is.
    """
    records = sum(buffer.waiting + buffer.unread for buffer in buffers)
    return Lag(records, max(clock.time() - timestamp, 0) if records and timestamp else 0)
