"""globo's (src, dst, region) as a tensor, through `send` and `replay`."""

import time
from collections import Counter

import numpy as np

from benchmarks import streams
from benchmarks.speed.results import figure, heading
from benchmarks.speed.timed_deployment import EVENTS, MIB, PARTITIONS, PEAK_MEMORY, Deployment, Rig
from benchmarks.speed.traffic import read_vectors
from edgewake.schemas.vectors import floats

MODES = ("src", "dst", "region")


def measure_tuples(rig: Rig) -> None:
    heading(f"The tensor of globo's {', '.join(MODES)}")
    with Deployment(rig, "--model", "tensor", "--modes", ",".join(MODES)) as deployment:
        file = streams.locate(rig.data, "globo")
        deployment.command("send", file, "--partitions", PARTITIONS).finish()
        end = ("--to-offset", rig.events // PARTITIONS) if rig.events else ()
        replay = deployment.command("replay", "--state-dir", deployment.state_dir(), *end)
        metrics = replay.finish()
        figure("events", metrics[EVENTS])
        figure("rate", metrics[EVENTS] / (time.monotonic() - replay.began), "events/s")
        figure("peak memory", metrics[PEAK_MEMORY] / MIB, "MiB")
        vectors = read_vectors(deployment)
        counts = Counter(one.role for one in vectors if np.isfinite(floats(one.vector)).all())
    for mode in MODES:
        figure(f"{mode} whose vector a plain consumer reads", counts[mode])
