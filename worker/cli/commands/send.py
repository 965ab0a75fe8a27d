"""`edgewake send`."""

from pathlib import Path

import click
import structlog

from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.deployment import DeploymentSettings
from edgewake.schemas.settings.input import InputSettings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.worker.cli.file_argument import FILES_HELP, file_argument, read_history
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.input.sending import (
    ensure_input_topic,
    refuse_unsendable,
    refuse_unwritable_format,
    send_events,
)
from edgewake.worker.kafka.clients import make_admin

log = structlog.get_logger()


@click.command(epilog=FILES_HELP)
@file_argument(required=True)
@click.option(
    "--partitions",
    type=click.IntRange(1, 1024),
    default=1,
    show_default=True,
    help="The partition count, if the input topic has to be created.",
)
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def send(settings: Settings, file: tuple[Path, ...], partitions: int) -> None:
    """Put the events of FILE on the input topic, in time order, or none if any row is bad."""
    refuse_unwritable_format(settings)
    with read_history(file, settings) as history:
        refuse_unsendable(history, settings)
        if ensure_input_topic(make_admin(settings), settings.topic, partitions):
            log.info("created the input topic", topic=settings.topic, partitions=partitions)
        with show_progress("sending") as show:
            send_events(history, settings, lambda done: show(done, history.total))
    click.echo(f"Sent {history.total:,} events to {settings.topic}.")
