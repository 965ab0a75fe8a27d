"""Times river and Vowpal Wabbit for `benchmarks.step_speed`, which runs this in their environment.

The one argument is a .npy file with a row for each step: the src, its dst and the negatives. They
are drawn beforehand, so no peer pays for a sampler. Prints each peer's steps per second as JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import vowpalwabbit
from river import optim, reco

DIM = 40
RATE = 0.05
RIVER_STEPS = 40_000  # it is slow, and its rate is steady


def time_river(steps: list[list[int]]) -> float:
    model = reco.FunkMF(n_factors=DIM, optimizer=optim.SGD(RATE), seed=0)
    for src, dst, *negatives in steps:  # makes every vector, off the clock
        for item in (dst, *negatives):
            model.predict_one(src, item)
    start = time.perf_counter()
    for src, dst, *negatives in steps:
        model.learn_one(src, dst, 1.0)
        for negative in negatives:
            model.learn_one(src, negative, 0.0)
    return len(steps) / (time.perf_counter() - start)


def time_vowpal_wabbit(steps: list[list[int]], folder: Path) -> float:
    """Run it at its fastest: plain SGD in its own loop, from its binary cache, with no Python."""
    text = folder / "steps.vw"
    with text.open("w") as file:
        for src, dst, *negatives in steps:
            file.write(f"1 |u {src} |i {dst}\n")
            file.writelines(f"0 |u {src} |i {negative}\n" for negative in negatives)
    options = ["--quiet", "-b", "23", "--data", str(text), "--cache_file", str(folder / "cache")]
    vowpalwabbit.Workspace(arg_list=[*options, "--noop"]).finish()  # writes the cache
    options += ["--lrq", f"ui{DIM}", "--sgd", "--noconstant", "--power_t", "0", "-l", str(RATE)]
    start = time.perf_counter()
    workspace = vowpalwabbit.Workspace(arg_list=options)
    seconds = time.perf_counter() - start
    learned = workspace.get_weighted_examples() / len(steps[0][1:])
    assert learned == len(steps), f"Vowpal Wabbit took {learned} steps of {len(steps)}"
    workspace.finish()
    return len(steps) / seconds


def main() -> None:
    path = Path(sys.argv[1])
    steps = np.load(path).tolist()
    rates = {
        "river FunkMF": time_river(steps[-RIVER_STEPS:]),
        "Vowpal Wabbit --lrq": time_vowpal_wabbit(steps, path.parent),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
