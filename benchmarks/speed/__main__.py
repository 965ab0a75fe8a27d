"""Speed, recovery and group quality through real Apache Kafka, with real worker processes."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import streams
from benchmarks.speed import (
    client_speed,
    globo,
    growth,
    large_history,
    many_shards,
    quality,
    scaling,
    tuples,
)
from benchmarks.speed.latency import measure_delays
from benchmarks.speed.targets import print_summary
from benchmarks.speed.timed_deployment import Deployment, Rig
from tests.support.broker import FULL_SPEED, ONE_NODE, Broker

# Kafka's own defaults, in place of the tests' hurried cleaning.
BROKER = {
    "log.cleaner.backoff.ms": 15_000,
    "log.cleaner.dedupe.buffer.size": 128 << 20,
    "log.retention.check.interval.ms": 300_000,
}
APART = {
    "scaling": scaling.measure_scaling,
    "shards": many_shards.measure_shards,
    "upserts": quality.measure_publish_intervals,
    "quality": quality.measure_groups,
    "sharing": quality.measure_sharing,
    "backlog": quality.measure_backlog,
    "tenfold": growth.measure_tenfold,
    "plateau": growth.measure_plateau,
    "caps": growth.measure_caps,
    "history": large_history.measure_history,
    "tuples": tuples.measure_tuples,
}
PYTHON = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@streams.data_option
@click.option(
    "--part",
    "chosen",
    type=click.Choice([*globo.PARTS, *APART, "client-search"]),
    multiple=True,
    default=globo.MAIN_PARTS,
    show_default=True,
    help="What to measure; give it once for each part.",
)
@click.option(
    "--peer-python",
    type=PYTHON,
    help="The Python of an environment with benchmarks/requirements-speed.txt.",
)
@click.option("--events", type=click.IntRange(5_000), help="Cut each stream short, for a trial.")
@click.option(
    "--longest-cycle",
    type=click.IntRange(1),
    default=900,
    show_default=True,
    help="The seconds after which to stop waiting for a full checkpoint.",
)
def main(
    data: Path,
    chosen: tuple[str, ...],
    peer_python: Path | None,
    events: int | None,
    longest_cycle: int,
) -> None:
    parts = set(chosen)
    if parts & {"peers", "client-search"} and not peer_python:
        raise click.UsageError("the parts `peers` and `client-search` need --peer-python")
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(BROKER, java_options=FULL_SPEED, in_container=False))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="edgewake-speed-"))
        rig = Rig(
            broker.address,
            broker.folder / ONE_NODE["log.dirs"],
            Path(folder),
            data,
            events,
            longest_cycle,
        )
        _warm_up(rig)
        if parts & set(globo.PARTS):
            stream = streams.load(data, "globo", events)
            print_summary(globo.measure(rig, stream, parts, peer_python))
        for name, measure in APART.items():
            if name in parts:
                measure(rig)
        if "client-search" in parts:
            client_speed.measure_search(rig, peer_python)
    click.echo(f"\n{streams.credit(*quality.STREAMS)}")


def _warm_up(rig: Rig) -> None:
    """Compile the kernels into their cache, and let the broker make its internal topics."""
    with Deployment(rig) as deployment:
        deployment.create_input()
        [worker] = deployment.group(1)
        measure_delays(deployment, [("a", "b", 1.0)], 1, patience=300)
        worker.stop()
        deployment.workers.clear()
        deployment.group(1)  # a restore has kernels of its own


if __name__ == "__main__":
    main()
