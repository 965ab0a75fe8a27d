"""Stochastic ALS for tuples in any order: it counts them, and goes over the counts between steps.

Plain steps take each sample for a picture of the whole tensor, which holds only in random order.
Here a step merely folds its tuples in, by their share of the weight. Each tuple also pays for
`REVISITS` cells or rows of a pass of ALS, so the work for a tuple does not grow with the stream.
"""

import numpy as np

from edgewake.core.native.byte_strings import blocks
from edgewake.core.native.string_table import Slots
from edgewake.core.tensor.als import Als
from edgewake.core.tensor.cells import CHUNK, Cells, Chunked, Weights
from edgewake.core.tensor.factors import zero_factor
from edgewake.core.tensor.sals import Sals, SalsSettings
from edgewake.core.tensor.step import MAX_SHRINK, Block, Sample, fold_in

REVISITS = 8
LEAST_NEWS = 0.1  # of the weight: with less since the last pass, only a gap makes another
GAP_PASSES = 8  # the most that the gap's budget holds, so that a long silence trains nothing
FIRST_STEP, STEP_GROWTH = 64, 1.25  # early steps are short, so that a short stream gets passes too
_LEAST_GAP_COST = 8192  # in cells: what Python adds to a pass
_MOST_INFLATION = 1e20


class CountingSals(Sals):
    """The tensor is (`cells` + `summary_weight` * the CP tensor of `summary`) / `kept_weight`.

    The summary stands for the cells that `max_cells` has pushed out, and for all that plain steps
    had learned before. To forget, new weights are multiplied by an `inflation` that keeps rising.
    """

    def __init__(self, settings: SalsSettings) -> None:
        super().__init__(settings)
        self.cells = Cells(settings.order)
        self.summary = Chunked(np.zeros_like(self.nodes.rows))  # by slot
        self.kept_weight = self.summary_weight = self.fitted_weight = 0.0
        self.inflation = 1.0
        self.passes = self.credit = self.gap_budget = 0
        self.is_as_released = False  # of formats 1 and 2: it reads as it did, until its next entry

    def add(self, entries: Slots, ts: Weights, weights: Weights) -> None:
        self.is_as_released = False
        super().add(entries, ts, weights)
        self.gap_budget += REVISITS * self.settings.gap_steps * len(weights)

    def train(self, revisits: int) -> int:
        """Make passes from the gap's budget until they have cost `revisits`. Return their cost."""
        spent, self.gap_budget = 0, min(self.gap_budget, GAP_PASSES * self._gap_cost())
        while spent < revisits and self.gap_budget >= (cost := self._gap_cost()):
            self.gap_budget, spent = self.gap_budget - cost, spent + cost
            passes = self.passes
            if self.filled:
                self._take_step()
            if self.passes == passes:
                self._refit()
        return spent

    def _step_entries(self) -> int:
        early = FIRST_STEP * STEP_GROWTH ** min(self.steps, 100)
        return min(self.settings.step_entries, int(early))

    def _descend(self, block: Block, sample: Sample) -> None:
        if self.is_as_released:
            super()._descend(block, sample)
            return
        weight = float(self.weights[: self.filled].sum()) * self.inflation
        share = weight / (weight + self._past_weight() * self._fading())
        fold_in(block, sample, share, self.settings.l2)

    def _past_weight(self) -> float:
        """Until its first count, the model is what plain steps have made it."""
        if self.kept_weight or not self.steps:
            return self.kept_weight
        return self.total_weight / max(self.steps * self.settings.min_step_size, 1)

    def _fading(self) -> float:
        """Return the share of its weight that the past keeps through this step."""
        kept = 1 - min(self.settings.min_step_size, MAX_SHRINK)
        return float(kept ** min(self.filled / self.settings.step_entries, 1))

    def _take_step(self) -> None:
        self._look_ahead()  # while the weights are as they were
        if self.steps and not self.kept_weight:
            self._summarise_plain_steps()
        self.inflation /= self._fading()
        weights = self.weights[: self.filled] * self.inflation
        self.cells.add(self.entries[:, : self.filled], weights)
        self.kept_weight += float(weights.sum())
        self.credit += REVISITS * self.filled
        super()._take_step()
        if self.inflation > _MOST_INFLATION:
            self._deflate()
        has_news = self.fitted_weight <= (1 - LEAST_NEWS) * self.kept_weight
        if has_news and self.credit >= (cost := self._cost()):
            self.credit = min(self.credit - cost, cost)
            self._refit()
        if self.cells.size > self.settings.max_cells:
            self._summarise(self.cells.size - self.settings.max_cells // 2)

    def _cost(self) -> int:
        return self.cells.size + len(self.nodes.keys) * self.nodes.rows.shape[1]

    def _gap_cost(self) -> int:
        return self._cost() + _LEAST_GAP_COST

    def _deflate(self) -> None:
        self.cells.weights /= self.inflation
        self.cells.outdate()
        self.kept_weight /= self.inflation
        self.summary_weight /= self.inflation
        self.fitted_weight /= self.inflation
        self.inflation = 1.0

    def _refit(self) -> None:
        """Replace the factors by those of a pass over all that is kept."""
        (als, members), cells = self._start_pass(), self.cells
        tensor = cells.slots[: cells.size], cells.weights[: cells.size], self.kept_weight
        self.passes, self.fitted_weight = self.passes + 1, self.kept_weight
        als.start_candidates(*tensor, np.random.default_rng((self.settings.seed, self.passes, 1)))
        for mode, mix in enumerate(als.fit(*tensor)):
            gram = mix.T @ als.grams[mode] @ mix
            self.factors[mode] = zero_factor(self.settings.rank)._replace(gram=gram)
            for slots in blocks(members[mode]):
                rows = als.rows.take(als.numbers(mode, slots), axis=0) @ mix
                self.nodes.store(slots, self.column(mode), rows, 0)
        if self.dirty_nodes is not None:
            self.dirty_nodes.stored.add(self.nodes.keys.in_use())
            self.dirty_nodes.moved = True

    def _summarise(self, count: int) -> None:
        """Move cells into the summary, by a pass that starts from the factors.

        First go those that the model has, which a summary of its rank can hold too, and then the
        lightest. What stays is the evidence for components that the model lacks.
        """
        (als, members), cells = self._start_pass(), self.cells
        modelled = als.values_at(cells.slots[: cells.size]) * self.kept_weight
        taken = cells.take_lowest(cells.weights[: cells.size] - 2 * modelled, count)
        mixes = als.fit(*taken, self.kept_weight)
        summary = self._new_summary()
        for mode, mix in enumerate(mixes):
            for slots in blocks(members[mode]):
                rows = als.rows.take(als.numbers(mode, slots), axis=0) @ mix
                summary[slots, self.column(mode)] = rows

    def _summarise_plain_steps(self) -> None:
        self.kept_weight = self._past_weight()
        summary, every = self._new_summary(), self.nodes.keys.in_use()
        for mode, factor in enumerate(self.factors):
            for slots in blocks(self.in_mode(mode, every)):
                summary[slots, self.column(mode)] = self._read(factor, mode, slots)

    def _new_summary(self) -> np.ndarray:
        """Return the summary's rows, to be filled with a tensor on the scale of the factors."""
        self.summary.reserve(self.nodes.keys.top)
        self.summary.size, self.summary_weight = self.nodes.keys.top, self.kept_weight
        self.summary.outdate()
        return self.summary.arrays[0]

    def _start_pass(self) -> tuple[Als, list[Slots]]:
        settings, top, every = self.settings, self.nodes.keys.top, self.nodes.keys.in_use()
        members = [self.in_mode(mode, every) for mode in range(settings.order)]
        share, width = self.summary_weight / self.kept_weight, self.nodes.rows.shape[1]
        als = Als(members, top, width, settings.rank, share > 1e-9, settings.l2)
        if share > 1e-9:
            summary = self.summary.arrays[0][: self.summary.size].reshape(-1, settings.rank)
            als.rows[: len(summary), als.summary] = summary * share ** (1 / settings.order)
        for mode, factor in enumerate(self.factors):
            for slots in blocks(members[mode]):
                rows = np.abs(self._read(factor, mode, slots))  # plain steps flip signs in pairs
                als.rows[als.numbers(mode, slots), : settings.rank] = rows
        return als, members

    def _remove(self, slots: Slots) -> None:
        super()._remove(slots)
        leaving = np.zeros(self.nodes.keys.top, np.bool_)
        leaving[slots] = True
        self.cells.remove(leaving)
        summarised = slots[slots < self.summary.size]
        self.summary.arrays[0][summarised] = 0
        self.summary.unsaved[summarised // CHUNK] = True
