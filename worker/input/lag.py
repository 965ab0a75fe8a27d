"""How far a worker is behind its input."""

from collections.abc import Collection
from typing import NamedTuple

from edgewake.worker.clock import Clock
from edgewake.worker.input.partition_buffers import PartitionBuffer


class Lag(NamedTuple):
    """The input records that wait to be learned, and for how long the oldest has."""

    records: int = 0
    seconds: float = 0.0


def measure_lag(buffers: Collection[PartitionBuffer], timestamp: float, clock: Clock) -> Lag:
    """`timestamp` is that of the last records taken, or 0. It stands in for those not yet fetched.

    A worker that has taken all it can read has no lag in seconds, however old its last record is.
    """
    records = sum(buffer.waiting + buffer.unread for buffer in buffers)
    oldest = min((buffer.timestamps[0] for buffer in buffers if buffer.timestamps), default=0)
    if not oldest and any(buffer.waiting or buffer.readable for buffer in buffers):
        oldest = timestamp
    return Lag(records, max(clock.time() - oldest, 0) if oldest > 0 else 0)
