"""Loss against time and against step size, for the three optimisers."""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.tensor.elementwise import Elementwise
from benchmarks.tensor.reviews import RANK, count_triplets, factors_of, shared_start
from edgewake.core import TensorModel
from edgewake.core.tensor.fit import explained

LABELS = {"second": "second order", "first": "first order", "element": "element-wise SGD"}
BEST_SIZES = {"second": 1.0, "first": 3e5, "element": 1e5}
SPREAD = 10.0 ** np.arange(-1.5, 2, 0.5)


class Race:
    """One pass over the texts by any optimiser, from the start that a seed gives."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self.words, self.tensor = count_triplets(texts)

    def curve(self, optimizer: str, step_size: float, seed: int, points: int) -> list:
        """Return (seconds, loss) at some points, with the clock stopped to compute the loss."""
        if optimizer == "element":
            model = Elementwise(self.words, shared_start(self.texts, self.words, seed), step_size)
        else:
            model = TensorModel(rank=RANK, seed=seed, optimizer=optimizer, step_size=step_size)
        ends = np.geomspace(len(self.texts), 50, points).round().astype(int)[::-1]
        seconds, curve = 0.0, []
        for start, end in zip([0, *ends], ends, strict=False):
            began = time.perf_counter()
            model.learn_texts(self.texts[start:end])
            seconds += time.perf_counter() - began
            factors = model.factors if optimizer == "element" else factors_of(model, self.words)
            curve.append((seconds, 1 - explained(self.tensor, factors)))
        return curve


def plot(lines: dict[str, list], across: str, file: Path) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for (optimizer, points), marker in zip(lines.items(), "os^", strict=False):
        axes.semilogx(*zip(*points, strict=True), marker=marker, ms=4, label=LABELS[optimizer])
    axes.set(xlabel=across, ylabel="loss, as a share of |X|²", ylim=(0.4, 1.05))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, dpi=100)
