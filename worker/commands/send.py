"""`edgewake send`."""

import time
from pathlib import Path

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.deployment import DeploymentSettings
from edgewake.schemas.settings.input import InputSettings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.schemas.values import to_seconds
from edgewake.worker.clients import make_admin
from edgewake.worker.files import read_file
from edgewake.worker.options import with_settings
from edgewake.worker.sending import ensure_input_topic, send_events


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--partitions",
    type=click.IntRange(1, 1024),
    default=1,
    show_default=True,
    help="The partition count, if the input topic has to be created.",
)
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def send(settings: Settings, file: Path, partitions: int) -> None:
    """Put a file's events on the input topic, in time order.

    FILE is CSV, TSV, JSON Lines, Parquet or text, and may be gzipped. If any row is bad, nothing
    is sent.
    """
    if settings.input_format == "avro":
        raise EdgewakeError(
            "send cannot write Avro, and JSON would break the topic's other readers; "
            "send to a topic of its own, with `input_format` json there"
        )
    events, timed = read_file(file, settings)
    try:
        to_seconds(events[-1].ts, "s", time.time())
    except BadRecord as verdict:
        raise EdgewakeError(f"{file}: a worker would refuse its last event: {verdict}") from None
    console = Console(stderr=True, markup=False, highlight=False)
    if ensure_input_topic(make_admin(settings), settings.topic, partitions):
        console.print(f"Created the topic {settings.topic} with {partitions} partition(s).")
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
        task = bar.add_task("Sending", total=len(events))
        send_events(events, timed, settings, lambda done: bar.update(task, completed=done))
    click.echo(f"Sent {len(events):,} events to {settings.topic}.")
