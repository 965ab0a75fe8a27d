"""The two rates that a backfill is held against: Quix Streams, and reading alone."""

import subprocess
import time
from pathlib import Path

import click
import msgspec

from benchmarks.speed.results import figure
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


def time_quix(rig: Rig, python: Path, stream: Stream, steps: int, commit_every: int) -> float:
    """Return the peer's events per second, having checked that it committed every node's vector."""
    events, nodes = len(stream.src), len(set(stream.src)) + len(set(stream.dst))
    with Deployment(rig) as peer:
        peer.create_input(partitions=1)
        pour(peer, ((b"all", value) for _, value in encode(zip(*stream, strict=True))))
        script = Path(__file__).with_name("quix_peer.py")
        arguments = (rig.brokers, peer.name, peer.state_dir(), events, steps, commit_every)
        seconds = float(subprocess.check_output(list(map(str, (python, script, *arguments)))))
        keys = [one.key() for batch in read_all(rig.brokers, peer.output) for one in batch]
    if len(set(keys)) != nodes:
        raise click.ClickException(f"Quix published {len(set(keys))} of {nodes} nodes")
    figure("Quix Streams: vectors published", len(keys) / events, "an event")
    return events / seconds
