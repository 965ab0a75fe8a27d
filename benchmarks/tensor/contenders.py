"""Each way from texts to factors, timed and weighed in a process of its own."""

import contextlib
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from benchmarks.tensor.reviews import RANK, count_triplets, factors_of
from edgewake.core import TensorModel

PASSES = 20
ADDRESS_SPACE = 16 << 30


class Outcome(NamedTuple):
    """`passes` has the seconds and the explained share after each pass of batch ALS."""

    seconds: float
    mebibytes: float
    factors: list[np.ndarray]
    passes: list[tuple[float, float]]


def run_apart(name: str, texts: list[str], words: list[str], seed: int, start: list) -> Outcome:
    """Raises MemoryError if the contender asks for more than `ADDRESS_SPACE`."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, name, texts, words, seed, start).result()


def _measure(name: str, texts: list[str], words: list[str], seed: int, start: list) -> Outcome:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    fit = CONTENDERS[name]
    tiny = [" ".join(np.random.default_rng(0).choice(list("abcdefghijklmnop"), 9000))]
    fit(tiny, seed, list(np.random.default_rng(0).random((3, 16, RANK))), lambda _: None)

    passes = []
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, began = resident_mebibytes(), time.perf_counter()
    read = fit(
        texts, seed, start, lambda share: passes.append((time.perf_counter() - began, share))
    )
    seconds, peak = time.perf_counter() - began, resident_mebibytes("VmHWM")
    return Outcome(seconds, peak - before, read(words), passes)


def resident_mebibytes(field: str = "VmRSS") -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _edgewake(texts, seed, _start, _on_pass, **settings):
    model = TensorModel(rank=RANK, seed=seed, **settings)
    model.learn_texts(texts)
    model.vectors("first", ["the"])  # works out the last, part-filled step
    return lambda words: factors_of(model, words)


def run_pyttb(tensor, start, on_pass):
    import pyttb

    def on_output(text):  # it has no callback, but prints its fit after each pass
        if found := re.search(r"Iter \d+: f = (\S+)", text):
            on_pass(1 - (1 - float(found[1])) ** 2)

    shape = tuple(map(len, start))
    tensor = pyttb.sptensor(tensor.places.T, tensor.values[:, None], shape, copy=False)
    with contextlib.redirect_stdout(SimpleNamespace(write=on_output)):
        return pyttb.cp_als(tensor, RANK, 0, PASSES, init=pyttb.ktensor(start))[0]


def _pyttb(texts, _seed, start, on_pass):
    result = run_pyttb(count_triplets(texts)[1], start, on_pass)
    return lambda _: _weighted(result.weights, result.factor_matrices)


def _tensorly(texts, _seed, start, on_pass):
    import sparse
    from tensorly.contrib.sparse.decomposition import parafac
    from tensorly.cp_tensor import CPTensor

    words, (places, values) = count_triplets(texts)
    tensor = sparse.COO(places, values, (len(words),) * 3, has_duplicates=False, sorted=True)
    # Its callback would make the dense tensor, so this peer is timed over all its passes only.
    result = parafac(tensor, RANK, PASSES, init=CPTensor((None, start)), tol=0)
    return lambda _: _weighted(*result)


def _weighted(weights, factors):
    arrays = [one.todense() if hasattr(one, "todense") else one for one in (weights, *factors)]
    return [arrays[0] * arrays[1], *arrays[2:]]


CONTENDERS = {
    "edgewake": _edgewake,
    "plain": partial(_edgewake, max_cells=0),
    "pyttb": _pyttb,
    "tensorly": _tensorly,
}
