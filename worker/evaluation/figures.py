"""Turns placings into the figures that the table, the JSON and the report all show."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgewake.worker.evaluation.ranking import Placings
from edgewake.worker.evaluation.timeline import Timeline

BASELINES = ("trending", "own-latest", "what-follows")
FIRST_EVENTS = (3, 10, 30, 100, 300)
PERIODS = 10
FEW_QUERIES = 30  # too few for a verdict

Mask = NDArray[np.bool_]


class Quality(msgspec.Struct):
    mrr: float
    hit_at_10: float
    auc_random: float
    auc_recent: float


class Split(msgspec.Struct):
    """Each method's quality on some of the queries; no method's if there are none."""

    queries: int
    methods: dict[str, Quality]


class AgeSplit(Split):
    """The queries that are among their dst's first events."""

    first_events: int


class Period(Split):
    """The queries in a stretch of the file that ends at an event."""

    until_event: int


class StepsPoint(msgspec.Struct):
    steps: int
    gap_steps: int
    quality: Quality


class Verdict(msgspec.Struct):
    """The model against the best baseline. `error` is the standard error of their MRRs' gap."""

    winner: str
    best_baseline: str
    error: float
    sentences: list[str]


class Protocol(msgspec.Struct):
    events: int
    warm_up: int
    src: int
    dst: int
    repeats: float
    hides_seen: bool
    trending_half_life: int
    refresh_every: int
    preset: str
    seed: int
    steps: int
    gap_steps: int


class Evaluation(msgspec.Struct):
    """All that `edgewake evaluate` found; its JSON output is this, encoded."""

    protocol: Protocol
    verdict: Verdict
    overall: Split
    new_edges: Split
    repeated_edges: Split
    by_age: list[AgeSplit]
    over_time: list[Period]
    by_steps: list[StepsPoint]


class Results(NamedTuple):
    """Every method's placings on one timeline, `model` and the baselines among them."""

    timeline: Timeline
    placings: dict[str, Placings]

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
        )

    def _split(self, chosen: Mask) -> tuple[int, dict[str, Quality]]:
        if not chosen.any():
            return 0, {}
        methods = {name: measure(placed, chosen) for name, placed in self.placings.items()}
        return int(chosen.sum()), methods

    def _periods(self) -> list[Period]:
        at = np.array([query.at for query in self.timeline.queries])
        bounds = np.linspace(self.timeline.warm_up, len(self.timeline.events), PERIODS + 1)
        period = bounds.searchsorted(at) - 1
        return [Period(*self._split(period == n), int(bounds[n + 1])) for n in range(PERIODS)]

    def _judge(self, repeated: Mask) -> Verdict:
        duel = self._duel(np.ones_like(repeated))
        sentences = [duel.sentence()]
        if len(repeated) < FEW_QUERIES:
            sentences.append(f"With only {len(repeated)} queries, these figures mean little.")
        for name, chosen in (("new", ~repeated), ("repeated", repeated)):
            if FEW_QUERIES <= chosen.sum() <= len(chosen) - FEW_QUERIES:
                part = self._duel(chosen)
                if part.model < part.rival - 2 * part.error:
                    sentences.append(f"On {name} edges, {part.baseline} wins: {part.figures()}.")
        winner = "model" if duel.model > duel.rival else duel.baseline
        return Verdict(winner, duel.baseline, duel.error, sentences)

    def _duel(self, chosen: Mask) -> "_Duel":
        earned = {name: 1 / placed.rank[chosen] for name, placed in self.placings.items()}
        best = max(BASELINES, key=lambda name: earned[name].mean())
        error = (earned["model"] - earned[best]).std() / np.sqrt(chosen.sum())
        return _Duel(best, float(earned["model"].mean()), float(earned[best].mean()), float(error))


class _Duel(NamedTuple):
    baseline: str
    model: float
    rival: float
    error: float

    def figures(self) -> str:
        return f"MRR {self.rival:.3f} against the model's {self.model:.3f}"

    def sentence(self) -> str:
        if self.model == self.rival:
            return f"The model does no better than {self.baseline}: both have MRR {self.model:.3f}."
        if self.model < self.rival:
            claim = f"A baseline wins: {self.baseline} has {self.figures()}."
        else:
            claim = (
                f"The model wins: MRR {self.model:.3f} against {self.rival:.3f} "
                f"for the best baseline, {self.baseline}."
            )
        if abs(self.model - self.rival) < 2 * self.error:
            return f"{claim} The gap is within sampling error (±{2 * self.error:.3f})."
        return claim


def measure(placed: Placings, chosen: Mask | slice = np.s_[:]) -> Quality:
    """Average the placings of the chosen queries."""
    return Quality(
        mrr=float((1 / placed.rank[chosen]).mean()),
        hit_at_10=float((placed.rank[chosen] <= 10).mean()),
        auc_random=float(placed.auc_random[chosen].mean()),
        auc_recent=float(placed.auc_recent[chosen].mean()),
    )
