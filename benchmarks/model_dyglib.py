"""The default model on DyGLib's protocol. It needs scikit-learn, and exits with 1 on a miss.

Each of the last 15% of events is scored beside one dst drawn from the whole stream. AP and AUC
are means over batches of 200 events. Unlike DyGLib's models, this one keeps learning in the test.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import streams
from benchmarks.markdown import print_table
from benchmarks.streams import Stream
from edgewake.core import EdgeModel

TARGETS = {"collegemsg": 96.5, "wikipedia": 98.7}
BATCH = 200
SEEDS = range(3)


def pair_scores(stream: Stream, cuts: Iterable[int], seed: int) -> np.ndarray:
    """Score the true and the random dst of the events between two cuts, and then learn them."""
    cuts = list(cuts)
    negatives = (
        np.random.default_rng(seed).choice(sorted(set(stream.dst)), len(stream.dst)).tolist()
    )
    model, scores = EdgeModel(seed), []
    model.learn(*stream.part(0, cuts[0]))
    for start, stop in itertools.pairwise([*cuts, len(stream.ts)]):
        part = stream.part(start, stop)
        src = model.src_vectors(part.src)
        sides = part.dst, negatives[start:stop]
        scores.append([(src * model.dst_vectors(ids)).sum(axis=1) for ids in sides])
        model.learn(*part)
    return np.concatenate(scores, axis=1)


def measures(scores: np.ndarray) -> np.ndarray:
    found = []
    for start in range(0, scores.shape[1], BATCH):
        batch = scores[:, start : start + BATCH]
        labels = np.repeat([1, 0], batch.shape[1])
        found.append([of(labels, batch.ravel()) for of in (average_precision_score, roc_auc_score)])
    return 100 * np.mean(found, axis=0)


@click.command(help=__doc__)
@streams.data_option
def main(data: Path) -> None:
    rows, met = [], True
    for name, target in TARGETS.items():
        stream = streams.load(data, name)
        times, firsts = np.unique(stream.ts, return_index=True)
        moments = firsts[times > np.quantile(stream.ts, 0.85)].tolist()
        live, batched = (
            np.mean([measures(pair_scores(stream, cuts, seed)) for seed in SEEDS], axis=0)
            for cuts in (moments, range(moments[0], len(stream.ts), BATCH))
        )
        rows.append([name, *(f"{ap:.2f} / {auc:.2f}" for ap, auc in (live, batched)), f"{target}"])
        met &= live[0] >= target
    print_table(["AP / AUC", "sees all earlier times", "sees earlier batches", "target AP"], rows)
    print("\n" + streams.credit(*TARGETS))
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
