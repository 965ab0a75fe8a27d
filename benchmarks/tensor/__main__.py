"""python -m benchmarks.tensor COMMAND --data DIR; benchmarks/papers.md explains the figures."""

import json
import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from statistics import median

import click
import numpy as np

from benchmarks.streams import data_option
from benchmarks.tensor import contenders
from benchmarks.tensor.contenders import resident_mebibytes
from benchmarks.tensor.optimisers import BEST_SIZES, LABELS, SPREAD, Race, plot
from benchmarks.tensor.reviews import RANK, count_triplets, factors_of, read_reviews, shared_start
from benchmarks.tensor.tuples import CASES, batch, read_tuples, streamed
from edgewake.core import TensorModel
from edgewake.core.tensor.fit import explained
from edgewake.core.tensor.model import MAX_CELLS, STEP_ENTRIES

OURS, PEERS = ("edgewake", "plain"), ("pyttb", "tensorly")

results_option = click.option(
    "--results",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A JSON file that keeps results, so that a long run can be made in pieces.",
)
plot_option = click.option("--plot", "file", type=click.Path(dir_okay=False, path_type=Path))


@click.group()
def main() -> None:
    """Benchmarks of the tensor model, at rank 10: on streams of tuples, and on reviews."""


@main.command()
@data_option
@click.option("--case", "cases", multiple=True, default=CASES, help="FILE:MODE,MODE,MODE")
@click.option("--limit", type=int, default=300_000, help="The most tuples of each.")
@click.option("--max-cells", type=int, default=MAX_CELLS)
@click.option("--seed", "seeds", type=int, multiple=True, default=range(3))
def tuples(data: Path, cases: list[str], limit: int, max_cells: int, seeds: list[int]) -> None:
    """Streams in their own order, and shuffled, beside 20 passes of pyttb's sparse ALS."""
    warm_up = np.random.default_rng(0).integers(40, size=(3, 3000)).astype(str).tolist()
    streamed(warm_up), batch(warm_up, 0)
    for case in cases:
        columns = read_tuples(data, case, limit)
        order = np.random.default_rng(0).permutation(len(columns[0]))
        shuffled = [[column[at] for at in order] for column in columns]
        runs = [(streamed(columns, seed=s, max_cells=max_cells), batch(columns, s)) for s in seeds]
        best = median(passes[-1][1] for _, passes in runs)
        print(
            f"{case}: pyttb fits {best:.3f}; the model takes {median(r[0][0] for r in runs):.2f} s"
        )
        _print_spread("its fit over pyttb's", [fit / best for (_, fit), _ in runs])
        for name, stream, cap in (
            ("shuffled", shuffled, max_cells),
            ("plain steps", columns, 0),
            ("plain steps, shuffled", shuffled, 0),
        ):
            _print_spread(name, [streamed(stream, seed=s, max_cells=cap)[1] / best for s in seeds])
        sooner = [_seconds_until(passes, fit) / seconds for (seconds, fit), passes in runs]
        _print_spread("times sooner than it reaches the same fit (target 5)", sooner)
        _print_spread("times sooner than 20 passes", [two[-1][0] / one[0] for one, two in runs])


@main.command()
@data_option
@results_option
@click.option("--size", type=click.Choice(["whole", "small"]), default="whole")
@click.option("--seed", "seeds", type=int, multiple=True, default=range(5))
@click.option("--peer", "chosen", type=click.Choice(PEERS), multiple=True, default=PEERS)
def peers(data: Path, results: Path | None, size: str, seeds: list[int], chosen: list[str]) -> None:
    """The model, and its plain steps, beside 20 passes of pyttb's and TensorLy's sparse ALS."""
    texts = read_reviews(data, size)
    words, tensor = count_triplets(texts)
    print(f"{len(texts):,} reviews, {len(words):,} words, {len(tensor.values):,} non-zeros")
    kept, names = _load(results), [*OURS, *chosen]
    runs = kept.setdefault(size, {})
    for seed in seeds:
        start, run = shared_start(texts, words, seed), runs.setdefault(str(seed), {})
        for name in list(names):
            try:
                outcome = contenders.run_apart(name, texts, words, seed, start)._asdict()
            except MemoryError as error:
                print(f"{name} cannot hold this tensor: {error}")
                names.remove(name)
                continue
            share = explained(tensor, outcome.pop("factors"))
            run[name] = outcome | {"explained": share}
            print(
                f"seed {seed} {name}: explains {share:.4f} in {outcome['seconds']:.2f} s "
                f"and {outcome['mebibytes']:.1f} MiB",
                flush=True,
            )
        _save(results, kept)
    for own, peer in product(OURS, names[len(OURS) :]):
        _print_ratios(f"{own} beside {peer}", [(run[own], run[peer]) for run in runs.values()])


def _print_ratios(title: str, pairs: list[tuple[dict, dict]]) -> None:
    ratios = {
        "share of its fit (target 0.95)": [a["explained"] / b["explained"] for a, b in pairs],
        "times sooner than 20 passes (target 10)": [b["seconds"] / a["seconds"] for a, b in pairs],
        "times less memory (target 10)": [b["mebibytes"] / a["mebibytes"] for a, b in pairs],
    }
    if pairs[0][1]["passes"]:
        ratios["times sooner than it reaches the same fit (target 10)"] = [
            _seconds_until(b["passes"], a["explained"]) / a["seconds"] for a, b in pairs
        ]
        ratios["times sooner than it reaches 95% of its last fit"] = [
            _seconds_until(b["passes"], 0.95 * b["explained"]) / a["seconds"] for a, b in pairs
        ]
    print(f"{title}, median (range) over {len(pairs)} starts:")
    for name, values in ratios.items():
        _print_spread(name, values)


def _print_spread(name: str, values: list[float]) -> None:
    print(f"  {name}: {median(values):.3f} ({min(values):.3f} to {max(values):.3f})", flush=True)


def _seconds_until(passes: list, share: float) -> float:
    """A peer that never gets there is given the time of its last pass."""
    return next((at for at, fit in passes if fit >= share), passes[-1][0])


@main.command()
@data_option
@plot_option
def curves(data: Path, file: Path | None) -> None:
    """Loss against time, each optimiser at its best step size."""
    texts = read_reviews(data)
    warm_up, race, lines = Race(texts[:100]), Race(texts), {}
    for optimizer, size in BEST_SIZES.items():
        warm_up.curve(optimizer, size, seed=0, points=1)
        lines[optimizer] = race.curve(optimizer, size, seed=0, points=10)
        print(LABELS[optimizer], *(f"{at:.2f}s:{loss:.3f}" for at, loss in lines[optimizer]))
    if file:
        plot(lines, "seconds", file)


@main.command()
@data_option
@results_option
@plot_option
@click.option("--only", type=click.Choice(list(LABELS)), multiple=True, default=list(LABELS))
@click.option("--seed", "seeds", type=int, multiple=True, default=range(3))
def sizes(data: Path, results: Path | None, file: Path | None, only: list, seeds: list) -> None:
    """The loss after one pass against the step size, as the median over the seeds."""
    race, kept = Race(read_reviews(data)), _load(results)
    runs = kept.setdefault("sizes", {})
    for optimizer in only:
        for seed in seeds:
            losses = runs.setdefault(optimizer, {}).setdefault(str(seed), [])
            for size in BEST_SIZES[optimizer] * SPREAD[len(losses) :]:
                losses.append(race.curve(optimizer, size, seed, points=1)[0][1])
                _save(results, kept)
    lines = {}
    for optimizer in filter(runs.get, LABELS):
        losses = np.median(list(runs[optimizer].values()), axis=0)
        lines[optimizer] = list(zip(SPREAD, losses, strict=True))
        best = BEST_SIZES[optimizer]
        print(LABELS[optimizer], *(f"{best * x:.3g}:{loss:.3f}" for x, loss in lines[optimizer]))
    if file:
        plot(lines, "step size, over the optimiser's best", file)


@main.command()
@data_option
def scaling(data: Path) -> None:
    """Time against the amount of text, and a step's time against the vocabulary."""
    texts = read_reviews(data)
    TensorModel().learn_texts(texts[:100])
    ratios = [
        _seconds(TensorModel(rank=RANK).learn_texts, texts)
        / _seconds(TensorModel(rank=RANK).learn_texts, texts[: len(texts) // 10])
        for _ in range(5)
    ]
    print(f"ten times the text takes {median(ratios):.1f} times as long (target: about 10)")
    steps = np.random.default_rng(0).integers(1000, size=(200, 3, STEP_ENTRIES)).astype(str)
    for ids in (1_000, 600_000):
        model = TensorModel(["a", "b", "c"], rank=RANK)
        model.learn([range(ids)] * 3)
        print(f"with {ids:,} ids a mode, {_time_steps(model, (one.tolist() for one in steps))}")


def _time_steps(model: TensorModel, steps: Iterable[list]) -> str:
    times = 1000 * np.array([_seconds(model.learn, step) for step in steps])
    return (
        f"a step takes {times.mean():.0f} ms in the mean, {np.median(times):.0f} in the median "
        f"and {times.max():.0f} at most"
    )


@main.command()
@data_option
@click.option("--case", default=CASES[1], help="FILE:MODE,MODE,MODE")
def growth(data: Path, case: str) -> None:
    """A step's time, and the memory, in each sixth of a whole stream."""
    columns = read_tuples(data, case, None)
    streamed([column[:3000] for column in columns])
    model, before = TensorModel(case.split(":")[1].split(","), rank=RANK), resident_mebibytes()
    for starts in np.array_split(np.arange(0, len(columns[0]), STEP_ENTRIES), 6):
        steps = ([column[at : at + STEP_ENTRIES] for column in columns] for at in starts)
        times, cells = _time_steps(model, steps), model._sals.cells.size
        memory = resident_mebibytes() - before
        print(f"to tuple {starts[-1]:,}: {times}; {cells:,} cells, {memory:.0f} MiB")


@main.command()
@data_option
@click.option("--min-step-size", type=float, default=0.0)
@click.option("--entries", type=int, default=100_000_000)
def accuracy(data: Path, min_step_size: float, entries: int) -> None:
    """Repeat the reviews in plain steps, and hold the running Gram matrices against the rows."""
    texts = read_reviews(data)
    words, tensor = count_triplets(texts)
    model, worst = TensorModel(rank=RANK, min_step_size=min_step_size, max_cells=0), 0.0
    while model.steps * STEP_ENTRIES < entries:
        model.learn_texts(texts)
        factors = factors_of(model, words)
        for mode, factor in enumerate(factors):
            gram = factor.T @ factor
            worst = max(worst, np.linalg.norm(model._sals.gram(mode) - gram) / np.linalg.norm(gram))
    print(f"{model.steps * STEP_ENTRIES:,} entries, {model._sals.factors[0].era} eras")
    print(f"worst relative error of a Gram matrix: {worst:.1e}")
    print(f"explained: {explained(tensor, factors):.4f}")


def _seconds(function, argument) -> float:
    began = time.perf_counter()
    function(argument)
    return time.perf_counter() - began


def _load(results: Path | None) -> dict:
    return json.loads(results.read_text()) if results and results.exists() else {}


def _save(results: Path | None, kept: dict) -> None:
    if results:
        results.write_text(json.dumps(kept))


if __name__ == "__main__":
    main()
