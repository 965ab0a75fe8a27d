"""The two rates that a backfill is held against: Quix Streams, and reading alone."""

import subprocess
import time
from pathlib import Path

import click
import msgspec

from benchmarks.speed.timed_deployment import Deployment, Rig
from benchmarks.speed.traffic import Click, encode, pour, read_all
from benchmarks.streams import Stream


def time_reading(deployment: Deployment) -> float:
    """Return the events per second of a loop that only consumes and decodes the input."""
    decode = msgspec.json.Decoder(Click).decode
    began, count = time.monotonic(), 0
    for messages in read_all(deployment.brokers, deployment.topic):
        count += len([decode(message.value()) for message in messages])
    return count / (time.monotonic() - began)


def time_quix(rig: Rig, python: Path, stream: Stream, steps: int) -> float:
    """Return the peer's events per second, having checked that it committed all its vectors."""
    events = len(stream.src)
    with Deployment(rig) as peer:
        peer.create_input(partitions=1)
        pour(peer, ((b"all", value) for _, value in encode(zip(*stream, strict=True))))
        script = Path(__file__).with_name("quix_peer.py")
        command = (python, script, rig.brokers, peer.name, peer.state_dir(), events, steps)
        seconds = float(subprocess.check_output(list(map(str, command))))
        if (count := sum(map(len, read_all(rig.brokers, peer.output)))) != 2 * events:
            raise click.ClickException(f"Quix published {count} vectors for {events} events")
    return events / seconds
