"""Averages each method's ranks into figures, and says whether the model or a baseline wins."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.worker.evaluation.figures import (
    AgeSplit,
    Evaluation,
    Period,
    Protocol,
    Quality,
    Split,
    StepsPoint,
    Verdict,
)
from edgewake.worker.evaluation.ranking import TOP, Ranks
from edgewake.worker.evaluation.timeline import Timeline

FIRST_EVENTS = (3, 10, 30, 100, 300)
PERIODS = 10
FEW_QUERIES = 30  # too few for a verdict

Mask = NDArray[np.bool_]


class Results(NamedTuple):
    """The ranks on one timeline of the model's variants, `model` among them, and the baselines."""

    timeline: Timeline
    models: dict[str, Ranks]
    baselines: dict[str, Ranks]

    def summarise(self, protocol: Protocol, by_steps: list[StepsPoint]) -> Evaluation:
        queries = self.timeline.queries
        repeated = np.array([query.repeated for query in queries])
        ages = np.array([query.age for query in queries])
        return Evaluation(
            protocol=protocol,
            verdict=self._judge(repeated),
            overall=Split(*self._split(np.ones_like(repeated))),
            new_edges=Split(*self._split(~repeated)),
            repeated_edges=Split(*self._split(repeated)),
            by_age=[AgeSplit(*self._split(ages <= first), first) for first in FIRST_EVENTS],
            over_time=self._periods(),
            by_steps=by_steps,
            unseen=Split(*self._among_unseen()._split(~repeated)),
        )

    def _among_unseen(self) -> "Results":
        models, baselines = (
            {name: ranks.unseen or ranks for name, ranks in methods.items()}
            for methods in (self.models, self.baselines)
        )
        return Results(self.timeline, models, baselines)

    def _split(self, chosen: Mask) -> tuple[int, dict[str, Quality]]:
        if not chosen.any():
            return 0, {}
        methods = (self.models | self.baselines).items()
        return int(chosen.sum()), {
            name: measure(one, self.timeline, chosen) for name, one in methods
        }

    def _periods(self) -> list[Period]:
        at = np.array([query.at for query in self.timeline.queries])
        bounds = np.linspace(self.timeline.warm_up, len(self.timeline.events), PERIODS + 1)
        period = bounds.searchsorted(at) - 1
        return [Period(*self._split(period == n), int(bounds[n + 1])) for n in range(PERIODS)]

    def _judge(self, repeated: Mask) -> Verdict:
        overall = self._compare(np.ones_like(repeated))
        sentences = [overall.sentence()]
        if len(repeated) < FEW_QUERIES:
            sentences.append(f"With only {len(repeated)} queries, these figures mean little.")
        parts = {
            f"{name} edges": self._compare(chosen)
            for name, chosen in (("new", ~repeated), ("repeated", repeated))
            if FEW_QUERIES <= chosen.sum() <= len(chosen) - FEW_QUERIES
        }
        if self.models["model"].unseen and (~repeated).sum() >= FEW_QUERIES:
            parts["unseen dst"] = self._among_unseen()._compare(~repeated)
        for name, part in parts.items():
            if part.model_mrr < part.baseline_mrr - 2 * part.error:
                sentences.append(f"On {name}, {part.baseline} wins: {part.figures()}.")
        winner = "model" if overall.model_mrr > overall.baseline_mrr else overall.baseline
        return Verdict(winner, overall.baseline, overall.error, sentences)

    def _compare(self, chosen: Mask) -> "_Comparison":
        """The queries of one basket share their scores, so the error takes them as one sample."""
        model = 1 / self.models["model"].rank[chosen]
        others = {name: 1 / ranks.rank[chosen] for name, ranks in self.baselines.items()}
        best = max(others, key=lambda name: others[name].mean())
        gaps = model - others[best]
        baskets = np.array([(query.asked_at, query.src) for query in self.timeline.queries])[chosen]
        basket = np.unique(baskets, axis=0, return_inverse=True)[1].ravel()
        error = np.linalg.norm(np.bincount(basket, gaps - gaps.mean())) / len(gaps)
        return _Comparison(best, float(model.mean()), float(others[best].mean()), float(error))


class _Comparison(NamedTuple):
    """The model beside the best baseline, with the standard error of the gap."""

    baseline: str
    model_mrr: float
    baseline_mrr: float
    error: float

    def figures(self) -> str:
        return f"MRR {self.baseline_mrr:.3f} against the model's {self.model_mrr:.3f}"

    def sentence(self) -> str:
        gap = self.model_mrr - self.baseline_mrr
        if gap == 0:
            both = f"both have MRR {self.model_mrr:.3f}"
            return f"The model does no better than {self.baseline}: {both}."
        if gap < 0:
            claim = f"A baseline wins: {self.baseline} has {self.figures()}."
        else:
            claim = (
                f"The model wins: MRR {self.model_mrr:.3f} against {self.baseline_mrr:.3f} "
                f"for the best baseline, {self.baseline}."
            )
        if abs(gap) < 2 * self.error:
            return f"{claim} The gap is within sampling error (±{2 * self.error:.3f})."
        return claim


def measure(ranks: Ranks, timeline: Timeline, chosen: Mask | slice = np.s_[:]) -> Quality:
    """Average the ranks of the chosen queries."""
    shown = np.unique(ranks.top[chosen])
    return Quality(
        mrr=float((1 / ranks.rank[chosen]).mean()),
        hit_at_10=float((ranks.rank[chosen] <= TOP).mean()),
        auc_random=float(ranks.auc_random[chosen].mean()),
        auc_recent=float(ranks.auc_recent[chosen].mean()),
        coverage=int((shown >= 0).sum()) / len(timeline.dst_nodes.ids),
    )
