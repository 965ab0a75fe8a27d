"""What each part of the default model earns, by the protocol of `edgewake evaluate`."""

import statistics
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from edgewake.core import EdgeModel
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.edge.scorers.default import declaration
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.tools.evaluate.ranking import Ranks, rank_model
from edgewake.worker.tools.evaluate.timeline import Timeline

DEFAULT = declaration.preset()
EVENTS, QUERIES = 200_000, 2_000


class Variant(NamedTuple):
    preset: Preset = DEFAULT
    gap_steps: int = 0


def tuned(**changes: float) -> Variant:
    return Variant(DEFAULT._replace(constants=declaration.Tuning(**changes)))


def without(*parts: int) -> Variant:
    return tuned(muted=sum(1 << part for part in parts))


ABLATION = {
    "no popularity": without(*range(declaration.HALF_LIVES)),
    "no context embedding": without(declaration.CONTEXT),
    "no own embedding": without(declaration.OWN),
    "no own dst listed": tuned(own_listed=0),
    "no related dst listed": tuned(related_listed=0),
    "no held trends": without(declaration.HALF_LIVES, declaration.HALF_LIVES + 1),
    "an untrained network": tuned(network_rate=0),
    "no replies": without(declaration.REPLY, declaration.OTHER_REPLY, declaration.OLD_REPLY),
    "no self": without(declaration.SELF),
    "no seen": without(declaration.SEEN),
    "no user features": tuned(feature_rate=0),
    "no focus on the top": tuned(focus=0),
    "no baskets": tuned(baskets=0),
    "no flood guard": tuned(flood_events=np.inf),
    "no drawn edges": Variant(DEFAULT._replace(steps=1)),
    "no tree: uniform draws": Variant(DEFAULT._replace(uniform=True)),
}
STUDIES = {
    "ablation": ABLATION,
    "gaps": {"with gaps": Variant(gap_steps=DEFAULT.gap_steps)},
    "dims": {f"`dim = {dim}`": Variant(declaration.preset(dim)) for dim in (64, 512)},
}


def rank(timeline: Timeline, variant: Variant, seed: int) -> Ranks:
    model = EdgeModel(seed, preset=variant.preset, gap_steps=variant.gap_steps)
    return rank_model(model, timeline, gap_steps=variant.gap_steps)


def score(data: Path, study: str, seeds: int, name: str) -> list[np.ndarray]:
    """Return the reciprocal ranks of the default and each variant, as the mean over the seeds."""
    stream = streams.load(data, name, EVENTS)
    timeline = Timeline([EdgeEvent(*event) for event in zip(*stream, strict=True)], queries=QUERIES)
    return [
        np.mean([1 / rank(timeline, variant, seed).rank for seed in range(seeds)], axis=0)
        for variant in (Variant(), *STUDIES[study].values())
    ]


def row(label: str, scores: Iterable[np.ndarray], defaults: Iterable[np.ndarray]) -> list[str]:
    """Give the change of MRR on each stream, and their mean with its paired standard error."""
    changes = [(one - base) / base.mean() for one, base in zip(scores, defaults, strict=True)]
    means = [change.mean() for change in changes]
    error = sum(change.var() / len(change) for change in changes) ** 0.5 / len(changes)
    mean = f"{statistics.mean(means):+.1%} ± {100 * error:.1f}"
    return [label, *(f"{each:+.1%}" for each in means), mean]


@click.command(help=__doc__)
@streams.data_option
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.option("--seeds", default=1, show_default=True, help="Models to average over.")
def main(data: Path, study: str, seeds: int) -> None:
    variants = STUDIES[study]
    with ProcessPoolExecutor() as pool:
        run = partial(score, data, study, seeds)
        defaults, *scores = zip(*pool.map(run, streams.SOURCES), strict=True)
    first = ["default, MRR", *(f"{each.mean():.3f}" for each in defaults), ""]
    rows = map(row, variants, scores, [defaults] * len(scores))
    print_table(["", *streams.SOURCES, "mean"], [first, *rows])
    print("\n" + streams.credit(*streams.SOURCES))


if __name__ == "__main__":
    main()
