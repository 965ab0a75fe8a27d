"""Stochastic ALS over a stream of entries: when a step is taken, and what it stores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.string_table import Slots
from edgewake.core.tensor import factors as lazy
from edgewake.core.tensor.dirty import DirtyNodes
from edgewake.core.tensor.factors import Factor, Matrix, Nodes
from edgewake.core.tensor.step import (
    Block,
    Optimizer,
    Sample,
    balance,
    descend,
    make_sample,
    restart_dead,
)

DECAY_STEPS = 3.0  # the step size halves over this many steps, then falls as 1 / t
RECOUNT_STEPS = 64  # at least; and at least this many entries for each node
_BLOCK = 4096


class SalsSettings(NamedTuple):
    """A model's settings; `TensorModel` describes them."""

    order: int
    text: bool
    rank: int
    seed: int
    optimizer: Optimizer
    step_entries: int
    step_size: float
    min_step_size: float
    l2: float
    max_nodes: int
    max_cells: int
    gap_steps: int


class Sals:
    """Takes a step for every `step_entries` entries, wherever batches and documents end.

    Reading looks ahead: it sees the factors as if the part-filled step were taken now. So the
    latest event always shows, and when anyone reads leaves no trace in the state.
    """

    def __init__(self, settings: SalsSettings) -> None:
        self.settings = settings
        self.nodes = Nodes(settings.order if settings.text else 1, settings.rank)
        self.factors = [lazy.zero_factor(settings.rank) for _ in range(settings.order)]
        self.entries = np.zeros((settings.order, settings.step_entries), np.int32)
        self.weights = np.zeros(settings.step_entries)
        self.filled = 0
        self.steps = 0
        self.total_weight = 0.0  # of the steps taken
        self.dirty_nodes: DirtyNodes | None = None
        self._ahead: tuple[Sample, Block] | None = None

    @property
    def remaining(self) -> int:
        """How many more entries the part-filled step takes."""
        return max(self._step_entries() - self.filled, 1)  # a restored one may be overfull

    def add(self, entries: Slots, ts: NDArray[np.float64], weights: NDArray[np.float64]) -> None:
        """Add at most `remaining` entries, given as a row of slots for each mode."""
        end = self.filled + len(weights)
        self.entries[:, self.filled : end] = entries
        self.weights[self.filled : end] = weights
        self.filled, self._ahead = end, None
        self.nodes.stamp(entries, ts)
        if self.dirty_nodes is not None:
            self.dirty_nodes.named.add(entries.ravel())
            self.dirty_nodes.entries += len(weights)
            self.dirty_nodes.moved = True
        if end >= self._step_entries():
            self._take_step()

    def resume(self, entries: Slots, weights: NDArray[np.float64]) -> None:
        """Take back a part-filled step, which may date from a larger `step_entries`."""
        self.filled = len(weights)
        room = max(self.settings.step_entries - self.filled, 1)
        self.entries, self.weights = (
            np.pad(entries, ((0, 0), (0, room))),
            np.pad(weights, (0, room)),
        )

    def erase(self, slots: Slots) -> None:
        """Remove different nodes, and the entries of the part-filled step that name them."""
        kept = np.flatnonzero(~np.isin(self.entries[:, : self.filled], slots).any(axis=0))
        self.filled, self._ahead = len(kept), None
        self.entries[:, : len(kept)] = self.entries[:, kept]
        self.weights[: len(kept)] = self.weights[kept]
        for one in slots[:, None]:  # so that the rounding does not depend on the batches
            self._take_out_of_grams(one)
        self._remove(slots)

    def read(self, mode: int, slots: Slots) -> Matrix:
        """Return a mode's rows, with the part-filled step counted in."""
        if not self.filled:
            return self._read(self.factors[mode], mode, slots)
        sample, block = self._look_ahead()
        rows = self._read(block.factors[mode], mode, slots)
        by_slot = np.argsort(sample.slots[mode])
        nearest = np.searchsorted(sample.slots[mode], slots, sorter=by_slot)
        places = by_slot[np.minimum(nearest, len(by_slot) - 1)]
        named = sample.slots[mode][places] == slots
        rows[named] = block.rows[mode][places[named]]
        return rows

    def gram(self, mode: int) -> Matrix:
        """Return U'U for the rows that `read` gives."""
        factors = self._look_ahead()[1].factors if self.filled else self.factors
        return factors[mode].gram

    def count(self, mode: int) -> int:
        """Count the rows of a mode."""
        if self.settings.text:
            return len(self.nodes.keys)
        return int(self.nodes.by_initial[ord(self.prefix(mode))])

    def column(self, mode: int) -> int:
        """Say which of a node's rows belongs to a mode."""
        return mode if self.settings.text else 0

    def in_mode(self, mode: int, slots: Slots) -> Slots:
        """Keep those slots, all in use, whose node has a row in a mode."""
        if self.settings.text:
            return slots
        return np.compress(self.nodes.initials(slots) == ord(self.prefix(mode)), slots)

    def ids(self, mode: int, slots: Slots) -> list[str]:
        """Return the ids of nodes that have a row in a mode."""
        return self.nodes.keys.of(slots).cut(len(self.prefix(mode)))[1].to_text()

    def prefix(self, mode: int) -> str:
        """Return what makes an id into its node's key. Words are shared by the modes."""
        return "" if self.settings.text else chr(ord("a") + mode)

    def _step_entries(self) -> int:
        return self.settings.step_entries

    def _read(self, factor: Factor, mode: int, slots: Slots) -> Matrix:
        return lazy.read_rows(factor, *self.nodes.fetch(slots, self.column(mode)))

    def _store(self, mode: int, slots: Slots, rows: Matrix) -> None:
        factor = self.factors[mode]
        self.nodes.store(slots, self.column(mode), lazy.stored_form(factor, rows), factor.era)
        if self.dirty_nodes is not None:
            self.dirty_nodes.stored.add(slots)

    def _look_ahead(self) -> tuple[Sample, Block]:
        """Work out the step on the entries so far, and change nothing."""
        if self._ahead is None:
            settings = self.settings
            sample = make_sample(self.entries[:, : self.filled], self.weights[: self.filled])
            rows = [self._read(self.factors[m], m, slots) for m, slots in enumerate(sample.slots)]
            block = Block(self.factors, rows)
            restart_dead(block, sample, (settings.seed, self.steps))
            self._descend(block, sample)
            if settings.optimizer == "second":
                balance(block)
            self._ahead = sample, block
        return self._ahead

    def _descend(self, block: Block, sample: Sample) -> None:
        descend(block, sample, self.settings.optimizer, self._step_size(), self.settings.l2)

    def _step_size(self) -> float:
        """Return step_size * c / (c + t), for a step that may weigh more or less than the mean."""
        settings = self.settings
        share = 1.0
        if self.steps:
            share = self.weights[: self.filled].sum() / (self.total_weight / self.steps)
        decaying = settings.step_size * DECAY_STEPS * share / (DECAY_STEPS * share + self.steps)
        return float(max(decaying, settings.min_step_size * share))

    def _take_step(self) -> None:
        sample, block = self._look_ahead()
        self.factors = block.factors
        self.total_weight += float(self.weights[: self.filled].sum())
        self.steps += 1
        self.filled, self._ahead = 0, None
        for mode, slots in enumerate(sample.slots):
            if lazy.needs_new_era(self.factors[mode]):
                self._open_era(mode)
            self._store(mode, slots, block.rows[mode])
            self.nodes.seen[slots] = self.steps
        most_new = self.settings.order * self.settings.step_entries
        excess = len(self.nodes.keys) + most_new - self.settings.max_nodes
        if excess > 0:  # a lowered cap is reached over many steps, so that commits stay small
            self._evict(self.nodes.stalest(min(excess, 2 * most_new)))
        period = max(
            RECOUNT_STEPS, RECOUNT_STEPS * len(self.nodes.keys) // self.settings.step_entries
        )
        if self.steps % (1 << period.bit_length()) == 0:
            self._recount_grams()

    def _open_era(self, mode: int) -> None:
        """Open an era, and rewrite the rows that it would leave behind before they have faded.

        A second-order scale shrinks every direction alike, so there the rows have faded.
        """
        factor = self.factors[mode]
        self.factors[mode] = lazy.open_era(factor)
        oldest = len(factor.carries) - 1
        if oldest + 1 < lazy.KEPT_ERAS:
            return
        behind = np.flatnonzero(self.nodes.eras[:, self.column(mode)] == factor.era - oldest)
        slots = self.in_mode(mode, behind.astype(np.int32))
        rows = self._read(factor, mode, slots)
        alive = np.abs(rows).max(axis=1, initial=0.0) > lazy.NEGLIGIBLE
        self._store(mode, slots[alive], rows[alive])

    def _recount_grams(self) -> None:
        """Sum the Gram matrices afresh, since balancing can magnify their rounding errors.

        This reads every row, but writes none, and comes so seldom that it adds little to a step.
        """
        every = self.nodes.keys.in_use()
        for mode, factor in enumerate(self.factors):
            gram = np.zeros_like(factor.gram)
            for slots in np.split(every, range(_BLOCK, len(every), _BLOCK)):
                rows = self._read(factor, mode, self.in_mode(mode, slots))
                gram += rows.T @ rows
            self.factors[mode] = factor._replace(gram=gram)

    def _evict(self, slots: Slots) -> None:
        self._take_out_of_grams(slots)
        self._remove(slots)
        if self.dirty_nodes is not None:
            self.dirty_nodes.evicted += len(slots)

    def _take_out_of_grams(self, slots: Slots) -> None:
        for mode, factor in enumerate(self.factors):
            rows = self._read(factor, mode, self.in_mode(mode, slots))
            self.factors[mode] = lazy.replace_rows(factor, rows, np.zeros_like(rows))

    def _remove(self, slots: Slots) -> None:
        if self.dirty_nodes is not None:
            self.dirty_nodes.moved = True
            for slot, key in zip(slots.tolist(), self.nodes.keys.of(slots).to_text(), strict=True):
                self.dirty_nodes.left.setdefault(slot, key)
        self.nodes.remove(slots)
