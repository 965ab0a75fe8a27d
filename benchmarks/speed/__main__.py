"""Speed, recovery and group quality through real Apache Kafka, with real worker processes."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import streams
from benchmarks.speed import globo, growth, quality, tuples
from benchmarks.speed.latency import measure_delays
from benchmarks.speed.timed_deployment import Deployment, Rig
from tests.support.broker import FULL_SPEED, Broker

# Kafka's own defaults, in place of the tests' hurried cleaning.
BROKER = {
    "log.cleaner.backoff.ms": 15_000,
    "log.cleaner.dedupe.buffer.size": 128 << 20,
    "log.retention.check.interval.ms": 300_000,
}
APART = {
    "quality": quality.measure_groups,
    "sharing": quality.measure_sharing,
    "backlog": quality.measure_backlog,
    "tenfold": growth.measure_tenfold,
    "plateau": growth.measure_plateau,
    "tuples": tuples.measure_tuples,
}
PARTS = (*globo.PARTS, *APART)


@click.command(help=__doc__)
@streams.data_option
@click.option(
    "--part", "parts", type=click.Choice(PARTS), multiple=True, help="Run these parts, not all."
)
@click.option(
    "--peer-python",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The Python of an environment with benchmarks/requirements-speed.txt.",
)
@click.option("--brokers", help="A running Kafka to use, rather than one started for the run.")
@click.option("--events", type=click.IntRange(5_000), help="Cut each stream short, for a trial.")
def main(
    data: Path, parts: tuple[str], peer_python: Path | None, brokers: str | None, events: int | None
) -> None:
    parts = parts or PARTS
    if "peers" in parts and not peer_python:
        raise click.UsageError("the part `peers` needs --peer-python")
    with ExitStack() as stack:
        brokers = brokers or stack.enter_context(Broker(BROKER, java_options=FULL_SPEED)).address
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="edgewake-speed-"))
        rig = Rig(brokers, Path(folder), data)
        _warm_up(rig)
        if set(parts) & set(globo.PARTS):
            globo.measure(rig, parts, peer_python, events)
        for name, measure in APART.items():
            if name in parts:
                measure(rig, events)
    click.echo(f"\n{streams.credit(*quality.STREAMS)}")


def _warm_up(rig: Rig) -> None:
    """Compile the kernels into their cache, and let the broker make its internal topics."""
    with Deployment(rig) as deployment:
        deployment.create_input()
        deployment.group(1)
        measure_delays(deployment, [("a", "b", 1.0)], 1, patience=60)


if __name__ == "__main__":
    main()
