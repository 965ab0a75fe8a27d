"""A lone worker's commit at 256 shards against 4, on the same input."""

from benchmarks import streams
from benchmarks.speed.latency import LiveEvents
from benchmarks.speed.results import figure, heading
from benchmarks.speed.steady_load import LIVE_RATE, Load, measure_load
from benchmarks.speed.timed_deployment import Deployment, Rig

FEW, MANY = 4, 256
EVENTS = 200_000
SECONDS = 20


def measure_shards(rig: Rig) -> None:
    stream = streams.load(rig.data, "globo", rig.events or EVENTS)
    few, many = (_load(rig, stream, shards) for shards in (FEW, MANY))
    heading(f"{MANY} shards over {FEW}")
    figure("mean commit", many.mean_commit / few.mean_commit)
    figure("p99", many.p99 / few.p99)
    figure("CPU", many.cpu / few.cpu)
    figure("state bytes an event", many.bytes_an_event / few.bytes_an_event)


def _load(rig: Rig, stream: streams.Stream, shards: int) -> Load:
    heading(f"A new lone worker with {shards} shards, at {LIVE_RATE:,} events/s")
    with Deployment(rig, shards=shards) as deployment:
        deployment.create_input()
        deployment.group(1)
        return measure_load(deployment, LiveEvents(stream), seconds=SECONDS)
