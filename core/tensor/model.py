"""The public tensor model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgewake.core.native.byte_strings import ByteStrings, encode, join
from edgewake.core.native.string_table import Slots
from edgewake.core.protocol import BeforeKernel
from edgewake.core.snapshots import FilePath, Header, Snapshot, SnapshotFile, write_snapshot
from edgewake.core.tensor import records as tensor_records
from edgewake.core.tensor.counting import CountingSals
from edgewake.core.tensor.sals import Sals, SalsSettings
from edgewake.core.tensor.step import Optimizer
from edgewake.core.tensor.words import TEXT_MODES, stop_list, triplets
from edgewake.schemas.events import nodes_of

Id = str | int

MAX_MODES = 8
MAX_RANK = 128
STEP_ENTRIES = 8192
L2 = 1e-12
MAX_CELLS = 500_000
GAP_STEPS = 7
KEYWORDS = (
    *("modes", "rank", "seed", "optimizer", "step_entries", "step_size", "min_step_size", "l2"),
    *("max_nodes", "max_cells", "gap_steps", "stop_words"),
)
_STEP_SIZES = {"first": 3e5, "second": 1.0}
_WEIGHT_RANGE = (1e-30, 1e30)  # sums and ratios of such weights stay finite


class TensorModel:
    """The CP decomposition of a stream of tuples or texts, learned by stochastic ALS.

    The tensor holds each tuple's share of the stream's weight:

        share(i, j, k) ~ sum(U[i] * V[j] * W[k])

    The model keeps counts of tuples, and goes over them again between steps, so it needs no
    order. With `max_cells=0`, first order or a `step_size`, it takes the plain steps of the
    reference instead, which keep nothing and need the tuples in random order.

    >>> model = TensorModel(["user", "article", "region"], rank=2)
    >>> model.learn([["u1", "u2"], ["a9", "a9"], ["north", "south"]])
    >>> model.vectors("article", ["a9"]).shape
    (1, 2)

    Args:
        modes: Names for the 3 to 8 places of a tuple. With none, the model learns texts, and its
            modes are `first`, `second` and `third`: the places of a word triplet.
        rank: The number of components.
        seed: Seeds the components' random start.
        optimizer: Stochastic ALS of the `second` or the `first` order.
        step_entries: The tuples or triplets in a step. At most `max_nodes / (2 * modes)` are used.
        step_size: The first plain step's size, which then decays as 1 / t. By default it is 1 in
            second order and 300,000 in first order, where the best value depends on the data.
        min_step_size: The share of the past that a step forgets, so as to track drift. For plain
            steps, where the decay stops.
        l2: The weight of the L2 penalty on the factors.
        max_nodes: The most ids or words to hold. Those long unseen leave.
        max_cells: The most distinct tuples to count. Others go into a low-rank summary.
        gap_steps: What each tuple adds to the budget of `train`, in times its own passes' work.
        stop_words: Words to leave out of texts. `@english` stands for its function words.

    Reference: Maehara, Hayashi and Kawarabayashi, "Expected Tensor Decomposition with Stochastic
    Gradient Descent", AAAI 2016.
    """

    def __init__(
        self,
        modes: Sequence[str] = (),
        *,
        rank: int = 10,
        seed: int = 0,
        optimizer: Optimizer = "second",
        step_entries: int = STEP_ENTRIES,
        step_size: float | None = None,
        min_step_size: float = 0.0,
        l2: float = L2,
        max_nodes: int = 2_000_000,
        max_cells: int = MAX_CELLS,
        gap_steps: int | None = None,
        stop_words: Sequence[str] = (),
    ) -> None:
        if isinstance(modes, str) or len(set(modes)) != len(modes):
            raise ValueError(f"modes must be a list of different names, not {modes!r}")
        if optimizer not in _STEP_SIZES:
            raise ValueError(f"optimizer must be 'first' or 'second', not {optimizer!r}")
        given = locals()
        self.stops = stop_list(stop_words)
        lists = {"modes": list(modes), "stop_words": list(stop_words)}
        self._keywords = {name: given[name] for name in KEYWORDS} | lists
        self.modes = tuple(modes) or TEXT_MODES
        settings = SalsSettings(
            order=len(self.modes),
            text=not modes,
            rank=rank,
            seed=seed,
            optimizer=optimizer,
            step_entries=min(step_entries, max_nodes // (2 * len(self.modes))),
            step_size=_STEP_SIZES[optimizer] if step_size is None else step_size,
            min_step_size=min_step_size,
            l2=l2,
            max_nodes=max_nodes,
            max_cells=max_cells,
            gap_steps=GAP_STEPS if gap_steps is None else gap_steps,
        )
        _check(settings)
        if modes and stop_words:
            raise ValueError("stop_words are for texts, and a model with modes learns tuples")
        is_plain = optimizer == "first" or step_size is not None or not max_cells
        self._sals = Sals(settings) if is_plain else CountingSals(settings)

    @property
    def steps(self) -> int:
        """The number of whole steps taken."""
        return self._sals.steps

    def learn(
        self,
        columns: Sequence[Sequence[Id]],
        ts: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        """Learn tuples, given as a column of ids for each mode. `42` is the id `"42"`.

        A weight counts like that many repeats. Times are only passed on to published vectors.
        """
        sals = self._sals
        if sals.settings.text:
            raise ValueError("this model learns texts: call learn_texts, or name its modes")
        if len(columns) != len(self.modes) or len(set(map(len, columns))) != 1:
            raise ValueError(f"give {len(self.modes)} columns of one length, one for each mode")
        by_mode = [self._keys(mode, column) for mode, column in enumerate(columns)]
        keys, order = ByteStrings.concatenate(by_mode), len(by_mode)
        times, amounts = _numbers(len(columns[0]), ts, weights)
        for part in self._parts(len(times)):
            by_tuple = np.arange(part.start, part.stop)[:, None] + len(times) * np.arange(order)
            slots = sals.nodes.admit(keys.take(by_tuple.ravel()))
            sals.add(slots.reshape(-1, order).T, times[part], amounts[part])

    def learn_texts(
        self, texts: Sequence[str], ts: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> None:
        """Learn every three consecutive words of each text. A shorter text teaches nothing."""
        sals = self._sals
        if not sals.settings.text:
            raise ValueError("this model learns tuples: call learn, or make it without modes")
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise ValueError("texts must be a list of strings")
        times, amounts = _numbers(len(texts), ts, weights)
        for found in triplets(texts, self.stops):
            for part in self._parts(len(found.firsts)):
                (words, places), owners = found.to_words(part), found.owners[part]
                sals.add(sals.nodes.admit(words).take(places), times[owners], amounts[owners])

    def apply(self, events: Sequence[Any], before_kernel: BeforeKernel = None) -> int:
        """Learn text events or tuple events. Return the steps taken, each of many short calls."""
        before = self.steps
        for erases, group in groupby(events, attrgetter("erases")):
            run = list(group)
            ts, weights = [event.ts for event in run], [event.weight for event in run]
            if erases:
                self._apply_erasures(erases, run)
            elif self._sals.settings.text:
                self.learn_texts([event.text for event in run], ts, weights)
            else:
                self.learn(list(zip(*(event.ids for event in run), strict=True)), ts, weights)
        return self.steps - before

    def train(self, steps: int) -> int:
        """Go over the kept counts again, as far as the gap's budget allows. Return the work done.

        A step here is one cell or row, and passes are whole, so the last may overshoot `steps`.
        """
        return self._sals.train(steps) if isinstance(self._sals, CountingSals) else 0

    def erase(self, mode: str, ids: Sequence[Id]) -> None:
        """Remove ids from a mode, with every tuple that names them. A word leaves all three."""
        slots = self._find(mode, ids)
        if known := list(dict.fromkeys(slots[slots >= 0].tolist())):
            self._sals.erase(np.array(known, np.int32))

    def ids(self, mode: str) -> list[str]:
        """Return the ids that have a row in a mode."""
        place, sals = self._place(mode), self._sals
        return sals.ids(place, sals.in_mode(place, sals.nodes.keys.in_use()))

    def vectors(self, mode: str, ids: Sequence[Id]) -> NDArray[np.float32]:
        """Return the ids' rows in a mode's factor, with zeros for an unknown id."""
        place, slots = self._place(mode), self._find(mode, ids)
        rows = np.zeros((len(slots), self._sals.settings.rank), np.float32)
        rows[slots >= 0] = self._sals.read(place, slots[slots >= 0])
        return rows

    def square_norm(self) -> float:
        """Return the sum of the squares of all the model's cells, without reading its rows."""
        return float(np.prod([self._sals.gram(m) for m in range(len(self.modes))], axis=0).sum())

    def save(self, path: FilePath) -> None:
        """Write a snapshot, for `load` or `edgewake restore`. A failure leaves the old file."""
        write_snapshot(path, self.snapshot())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a snapshot from `save` or `edgewake backup`. The model goes on as that one would.

        Raises ValueError for a file that is cut short, damaged or of another kind.
        """
        with closing(SnapshotFile(path)) as file:
            file.expect("tensor")
            settings, loader = file.header.settings, tensor_records.Loader()
            model = cls(**{name: settings[name] for name in KEYWORDS if name in settings})
            for records in file.records():
                loader.add(records)
        loader.fill(model._sals)
        return model

    def snapshot(self) -> Snapshot:
        """Return the whole state, as `save` writes it."""
        nodes = self._sals.nodes
        last_ts = float(nodes.ts.max()) if len(nodes.keys) else None
        header = Header("tensor", self._keywords, last_ts)
        return Snapshot(header, tensor_records.whole_state(self._sals))

    def _place(self, mode: str) -> int:
        if mode not in self.modes:
            raise ValueError(f"no mode {mode!r}: the modes are {', '.join(self.modes)}")
        return self.modes.index(mode)

    def _keys(self, mode: int, ids: Sequence[Id]) -> ByteStrings:
        if isinstance(ids, str):
            raise ValueError(f"give a list of ids, not the one string {ids!r}")
        names, prefix = encode(ids), encode([self._sals.prefix(mode)])
        return join(prefix.take(np.zeros_like(names.sizes)), names)

    def _find(self, mode: str, ids: Sequence[Id]) -> Slots:
        return self._sals.nodes.keys.find(self._keys(self._place(mode), ids))

    def _apply_erasures(self, mode: str, events: list[Any]) -> None:
        self.erase(mode, [nodes_of(event)[0][1] for event in events])

    def _parts(self, count: int) -> Iterator[slice]:
        """Cut entries where steps end. Each part must be added before the next is asked for."""
        start = 0
        while start < count:
            end = min(start + self._sals.remaining, count)
            yield slice(start, end)
            start = end


def _check(settings: SalsSettings) -> None:
    order = settings.order
    demands = {
        f"give 3 to {MAX_MODES} modes, not {order}": 3 <= order <= MAX_MODES,
        f"rank must be from 1 to {MAX_RANK}": 1 <= settings.rank <= MAX_RANK,
        "seed must not be negative": settings.seed >= 0,
        "max_nodes must be at least twice the modes": settings.max_nodes >= 2 * order,
        "step_entries must be at least 1": settings.step_entries >= 1,
        "step_size must be positive and finite": 0 < settings.step_size < math.inf,
        "min_step_size must be from 0 to step_size": 0
        <= settings.min_step_size
        <= settings.step_size,
        "max_cells must be 0, or from 16 to 16,000,000": settings.max_cells == 0
        or 16 <= settings.max_cells <= 16_000_000,  # float32 sums of more would lose terms
        "gap_steps must not be negative": settings.gap_steps >= 0,
        "l2 must be positive and finite": 0 < settings.l2 < math.inf,
    }
    for demand, met in demands.items():
        if not met:
            raise ValueError(demand)


def _numbers(
    count: int, ts: ArrayLike | None, weights: ArrayLike | None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    times = np.zeros(count) if ts is None else np.asarray(ts, np.float64)
    amounts = np.ones(count) if weights is None else np.asarray(weights, np.float64)
    if times.shape != (count,) or amounts.shape != (count,):
        raise ValueError(f"ts and weights must each hold {count} numbers, one for each event")
    if not (np.isfinite(times) & (times >= 0)).all():
        raise ValueError("ts must be finite and not negative")
    if not (np.isfinite(amounts) & (amounts > 0)).all():
        raise ValueError("weights must be positive and finite")
    return times, amounts.clip(*_WEIGHT_RANGE)
