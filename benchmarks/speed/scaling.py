"""The most that a group can gain: one worker's CPU for an event, over its busiest member's."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice

from benchmarks import streams
from benchmarks.speed.latency import Event, measure_delays
from benchmarks.speed.results import figure, heading
from benchmarks.speed.steady_load import GROUP_RATE, WARM_UP_SECONDS
from benchmarks.speed.timed_deployment import CPU, EVENTS, Deployment, Rig, total, wait_until
from benchmarks.speed.traffic import encode, pour

SIZES = {4: (1, 2, 4), 8: (1, 8)}  # by the count of partitions and shards
REPLAYED, BACKLOG, SECONDS = 1_000_000, 500_000, 20


def measure_scaling(rig: Rig) -> None:
    """Each group takes over the last one's state, and goes on with the stream."""
    stream = streams.load(rig.data, "globo", rig.events)
    for partitions, sizes in SIZES.items():
        events = cycle(zip(*stream, strict=True))
        with Deployment(rig, shards=partitions) as deployment:
            deployment.create_input(partitions)
            pour(deployment, encode(islice(events, rig.events or REPLAYED)))
            deployment.command("replay", "--state-dir", deployment.state_dir()).finish()
            lone: dict[str, float] = {}
            for size in sizes:
                heading(f"A group of {size} on globo, in {partitions} partitions")
                for load, cost in _costs(deployment, size, events).items():
                    figure(f"{load}: CPU of the busiest member", 1e6 * cost, "us/event")
                    figure("  gain", lone.setdefault(load, cost) / cost)


def _costs(deployment: Deployment, size: int, events: Iterator[Event]) -> dict[str, float]:
    """Return the busiest member's CPU seconds for an event of the whole stream, under each load."""
    rig, workers = deployment.rig, deployment.group(size)

    def cost(send: Callable[[list[Event]], object], count: int) -> float:
        before, learned = [one.metrics()[CPU] for one in workers], total(workers)[EVENTS]
        send(list(islice(events, count)))
        wait_until(lambda: total(workers)[EVENTS] >= learned + count, pause=1)
        spent = (one.metrics()[CPU] - cpu for one, cpu in zip(workers, before, strict=True))
        return max(spent) / count

    def steadily(some: list[Event]) -> None:
        measure_delays(deployment, some, GROUP_RATE, patience=0)

    def as_backlog(some: list[Event]) -> None:
        with deployment.paused():
            pour(deployment, encode(some))

    cost(steadily, WARM_UP_SECONDS * GROUP_RATE)
    return {
        f"{GROUP_RATE:,} events/s": cost(steadily, int(rig.seconds(SECONDS) * GROUP_RATE)),
        "a backlog": cost(as_backlog, rig.events or BACKLOG),
    }
