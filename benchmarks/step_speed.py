"""SGD steps per second of preset `paper` on one core, beside river, Vowpal Wabbit and no sampler.

A step is one edge and five negatives, on 40 numbers. edgewake's time includes adding the events
to the graph, and each draw and diffusion. It exits with 1 if a target is missed.
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import click
import numba
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from benchmarks.paper_methods import Diffused, Slots, Streamed
from benchmarks.streams import Stream
from edgewake.core.edge.scorers import paper
from edgewake.core.native.pipeline import KernelCompiler

EVENTS = 400_000
STEPS = 10  # an event's floor and its share of the gap's budget
ROUNDS = 3
PEER_STEPS = 100_000
UNIFORM = "same kernel, uniform draws, no tree"
TARGETS = {"river FunkMF": 50, "Vowpal Wabbit --lrq": 15, UNIFORM: 0.5}


def time_kernels(stream: Stream, steps: int) -> tuple[float, float]:
    """Return the median steps per second with the nested tree and with uniform draws."""
    seconds = []
    for part in (stream.part(0, 5_000), *[stream] * ROUNDS):  # the first compiles
        methods = Diffused(part, steps), Streamed(part, steps, adam=False, decay=1)
        seconds.append([method.time_until(len(part.ts)) for method in methods])
    tree, uniform = len(stream.ts) * steps / np.median(seconds[1:], axis=0)
    return tree, uniform


def time_peers(python: Path, slots: Slots) -> dict[str, float]:
    """Have the peers take one step on each of the last events."""
    picks = np.random.default_rng(0).integers(slots.known, size=(paper.NEGATIVES, len(slots.known)))
    steps = np.column_stack((slots.src, slots.dst, *slots.arrivals[picks]))[-PEER_STEPS:]
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "steps.npy"), steps)
        script = Path(__file__).with_name("step_peers.py")
        return json.loads(subprocess.check_output([python, "-P", script, path]))


def vector_arithmetic(stream: Stream) -> set[str]:
    """Compile the step afresh, and list the vector types that it multiplies, in LLVM's words."""
    step = numba.njit(lambda g: paper.step(g.scorer, 0, 1, 1.0, 1.0), pipeline_class=KernelCompiler)
    step.compile((numba.typeof(Diffused(stream.part(0, 1), 1).graph),))
    code = step.inspect_llvm(step.signatures[0])
    return set(re.findall(r"fmul [a-z ]*(<\d+ x \w+>)", code))


@click.command(help=__doc__)
@streams.data_option
@click.option(
    "--peers",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The python of an environment with requirements-step-speed.txt; without it, no peers run.",
)
@click.option("--steps", default=STEPS, show_default=True, help="Steps for each event.")
def main(data: Path, peers: Path | None, steps: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    stream = streams.load(data, "globo", EVENTS)
    ours, uniform = time_kernels(stream, steps)
    rates = (time_peers(peers, Diffused(stream, 1).slots) if peers else {}) | {UNIFORM: uniform}
    rows = [["edgewake, nested tree", f"{ours:,.0f}", "", ""]]
    for name, rate in rates.items():
        target = f"{TARGETS[name]:g}" + " (missed)" * int(ours < TARGETS[name] * rate)
        rows.append([name, f"{rate:,.0f}", f"{ours / rate:.2f}", target])
    print_table(["method", "steps/s", "edgewake's ratio", "target"], rows)
    types = vector_arithmetic(stream)
    print(f"\nThe step multiplies vectors of: {', '.join(sorted(types)) or 'nothing'}.")
    print(streams.credit("globo"))
    vectorised = types and all(kind.endswith("float>") for kind in types)
    fast = all(ours >= TARGETS[name] * rate for name, rate in rates.items())
    raise SystemExit(0 if vectorised and fast else 1)


if __name__ == "__main__":
    main()
