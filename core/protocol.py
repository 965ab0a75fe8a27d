"""The one interface between a model and the worker. What only a group needs is in `Replica`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edgewake.core.erasures import ErasureRecords
from edgewake.core.records import RecordColumns
from edgewake.core.snapshots import Snapshot
from edgewake.schemas.events import Event

ALL = 1 << 62  # as a count of records
OWED = 1e30  # as a distance from the published vector: it must be published again

# Called before compiled code runs at length, so that another thread can have the GIL meanwhile.
# Started any sooner, that thread would delay each of the many short calls that come first.
BeforeKernel = Callable[[], None] | None


class Ownership(NamedTuple):
    """The shards that one model holds, out of `shards`.

    `epoch` stays the same while the same set of shards resumes untouched. Otherwise it exceeds
    every epoch that wrote to them, and per-worker state from older epochs is re-seeded.
    """

    shards: int = 1
    owned: tuple[int, ...] = (0,)
    epoch: int = 1


class Vectors(NamedTuple):
    """The vectors of one role to publish, and the ids that have left. No id is in both.

    `fields` has further fields of the records, with a value for each id. `layout` names the parts
    of a vector, with their lengths; without it, a vector is all embedding.
    """

    role: str
    ids: list[str]
    rows: NDArray[np.float32]
    ts: NDArray[np.float64]
    gone: list[str]
    fields: Mapping[str, list[Any]] = {}
    layout: Mapping[str, int] = {}


class Publication(NamedTuple):
    """What a commit tells the outside, and what it leaves for a checkpoint.

    `outdated` counts the records that it added to those that `save_records` must write. `evicted`
    counts the nodes or edges that each cap has removed, by the name of its setting. `erased` says
    whether any stored record or event may now hold the id of an erased node. `mail` has the
    messages for other workers' `Replica.receive`, each with the shard that it goes to.
    """

    vectors: list[Vectors]
    outdated: int
    evicted: Mapping[str, int]
    erased: bool = False
    mail: Sequence[tuple[int, bytes]] = ()


class Saved(NamedTuple):
    """Records in parts, of which the later override the earlier. `done` if none is left.

    Only a shard's owner reads `private`; all workers follow `shared`.
    """

    private: list[RecordColumns]
    shared: list[RecordColumns]
    done: bool


class Dirty(NamedTuple):
    """Upper bounds on what the next commit would carry, less its sweep."""

    record_bytes: int  # of all that `save_records` has to write, and of the mail
    vectors: int  # and tombstones
    to_republish: int  # the nodes that the sweeps after `republish` have yet to reach


class Replica(Protocol):
    """A model's dealings with those that own the other shards."""

    def route(self, events: list[Any]) -> tuple[list[Any], dict[int, list[Event]]]:
        """Split input events into those to apply here and, by shard, those to forward.

        An undirected model adds each event's reverse.
        """

    def take_forwarded(self, events: list[Any], apply: Callable[[list[Any]], object]) -> None:
        """Have the `unerased` applied, of events that another worker has forwarded."""

    def unerased(self, events: list[Any]) -> list[Any]:
        """Leave out the forwarded events that a later erasure of their dst has overtaken."""

    def receive(self, shard: int, data: bytes) -> None:
        """Apply one message that another worker's `publish` addressed to an owned shard."""

    def follow(self, records: RecordColumns) -> None:
        """Take newer shared records of shards that others own, each shard's in commit order."""

    def note_backlog(self, shards: Collection[int]) -> None:
        """Name the shards whose input is behind; shared rows expire by the slowest of them."""


class Model(Protocol):
    """A model of the shards that one worker owns: load it, apply, train, publish and save.

    A worker calls `publish` in every commit, and saves only right after it.
    """

    @property
    def event_type(self) -> type[Event]: ...

    @property
    def replica(self) -> Replica | None:
        """None for a model that lives whole in one shard."""

    @property
    def erasures(self) -> ErasureRecords: ...

    def load_records(self, records: RecordColumns) -> None:
        """Take the latest stored records, of any released format and in any order.

        They are the private ones of the owned shards and the shared ones of all, or a snapshot's.
        """

    def finish_load(self) -> bool:
        """Make the loaded records a model that can learn. Called once, also for an empty state.

        Say whether an upgrade has worked out what only a `rewrite` would store.
        """

    def apply(self, events: Sequence[Any], before_kernel: BeforeKernel = None) -> int:
        """Apply events that are at home here, in order. Return the training steps taken."""

    def train(self, steps: int) -> int:
        """Spend up to `steps` of the gap's budget. Return the steps taken: 0 once it is spent."""

    def erase_hashed(self, nodes: Collection[bytes]) -> set[bytes]:
        """Erase the nodes at home that have these `node_hash`es. Return the hashes found."""

    def dirty(self) -> Dirty:
        """Takes constant time."""

    def unsettled(self) -> bool:
        """Say whether a commit has work left: dirty state, messages, an erasure or a sweep.

        With no new events or messages, a bounded number of calls to `publish` makes this false.
        """

    def publish(
        self, hurry: bool = False, now: float = 0.0, interval: float = 0.0, full: bool = True
    ) -> Publication:
        """Return the vectors and messages since the last call, with a slice of the sweep.

        `hurry` takes a slice of some MB, to finish the sweep at shutdown. A dst that was published
        less than `interval` seconds before `now` waits for a later call. Unless it is `full`, so
        may the sweep, and all that only SGD steps have changed: that is not saved meanwhile either.
        """

    def hold_vectors(self, holding: bool) -> None:
        """Say whether changed vectors may wait, even through a restart, as nobody reads them."""

    def republish(self) -> None:
        """Have the next sweeps publish every vector, as the output has none."""

    def assume_published(self) -> None:
        """Do in place of `publish`, after events that an earlier process has published.

        That one may have had other floats, so the sweep publishes the changed vectors again.
        """

    def save_records(self, count: int) -> Saved:
        """Return about `count` of the records that are out of date. A value stays under 512 KiB.

        Learning may go on between calls. Whenever one is `done`, the records from all calls so
        far, applied in order, restore the model as it is then.
        """

    def outdated_share(self) -> float:
        """Return the share of nodes whose records `save_records` has yet to write."""

    def rewrite(self) -> Callable[[int], Saved]:
        """Begin to write every record again. Each call of the result gives about that many more.

        The records that `save_records` had yet to write are dropped; if there were any, the earlier
        records no longer make a model with the later ones. Once the rewrite is `done`, and then a
        `save_records`, no record from before it is needed.
        """

    def snapshot(self) -> Snapshot:
        """Return the whole state of a model that owns every shard. Any count of shards loads it."""

    def counts(self) -> dict[str, int]:
        """Count, in constant time, the owned nodes by role, and `edges` where there are any."""

    def digest(self) -> str:
        """Hash the model's state, leaving out the bookkeeping of publishing."""
