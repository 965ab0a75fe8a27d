"""What a model shows to a worker: its state as records, and what changed since the last commit."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Ownership(NamedTuple):
    """The shards that one model holds, out of `shards`.

    `epoch` stays the same while the same set of shards resumes untouched. Otherwise it exceeds
    every epoch that wrote to them, and per-worker state from older epochs is re-seeded.
    """

    shards: int = 1
    owned: tuple[int, ...] = (0,)
    epoch: int = 1


class Records(NamedTuple):
    """State records, as columns. A value of None deletes its key.

    A key appears once, and never starts with a zero byte. A value stays under 512 KiB.
    """

    shards: list[int]
    keys: list[bytes]
    values: list[bytes | None]

    def add(self, shard: int, key: bytes, value: bytes | None) -> None:
        self.shards.append(shard)
        self.keys.append(key)
        self.values.append(value)


class Vectors(NamedTuple):
    """The vectors of one role to publish, and the ids that have left. No id is in both."""

    role: str
    ids: list[str]
    rows: NDArray[np.float32]
    ts: NDArray[np.float64]
    gone: list[str]


class Changes(NamedTuple):
    """All that one commit carries.

    Only a shard's owner reads `private`; all workers follow `shared`. `mail` has the messages for
    other workers, such as row deltas, each with the shard whose mailbox it goes to.
    """

    private: Records
    shared: Records
    mail: list[tuple[int, bytes]]
    vectors: list[Vectors]


class ModelState(Protocol):
    """A model's state for the shards that it owns, as records to store and load."""

    def load(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        """Take stored records, in any order: private ones of owned shards, shared ones of all."""

    def finish_load(self) -> None:
        """Make the loaded records a model that can learn. Called once, also for an empty state."""

    def follow(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None:
        """Take newer shared records of a shard that another worker owns, in commit order."""

    def receive(self, shard: int, mail: bytes) -> None:
        """Apply one message that another worker's `changes` addressed to an owned shard."""

    def note_backlog(self, shards: Collection[int]) -> None:
        """Name the shards whose input is behind; shared rows expire by the slowest of them."""

    def train(self, steps: int) -> int:
        """Spend up to `steps` of the gap's budget. Return the steps taken: 0 once it is spent."""

    def dirty_bytes(self) -> int:
        """Estimate, in constant time, the size of what `changes` would return."""

    def unsettled(self) -> bool:
        """Say whether `changes` has work left: dirty state, messages, an erasure or a sweep.

        With no new events or messages, a bounded number of calls to `changes` makes this false.
        """

    def changes(self, hurry: bool = False) -> Changes:
        """Return what changed since the last call, with a bounded slice of background work.

        Records from all calls so far, applied in order, always restore the model as it is now.
        `hurry` takes a slice of some MB, to finish the sweep at shutdown.
        """

    def counts(self) -> dict[str, int]:
        """Count, in constant time, the owned nodes by role, and `edges` where there are any."""

    def digest(self) -> str:
        """Hash the model's state, leaving out the bookkeeping of publishing."""
