"""`edgewake send`."""

from pathlib import Path

import click
import structlog

from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.deployment import DeploymentSettings
from edgewake.schemas.settings.input import InputSettings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.input.sending import ensure_input_topic, read_sendable, send_events
from edgewake.worker.kafka.clients import make_admin

log = structlog.get_logger()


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
    events, timed = read_sendable(file, settings)
    if ensure_input_topic(make_admin(settings), settings.topic, partitions):
        log.info("created the input topic", topic=settings.topic, partitions=partitions)
    with show_progress("sending") as show:
        send_events(events, timed, settings, lambda done: show(done, len(events)))
    click.echo(f"Sent {len(events):,} events to {settings.topic}.")
