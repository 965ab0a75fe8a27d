"""`edgewake send`."""

import time
from pathlib import Path

import click
import structlog

from edgewake.schemas.decoding import check_size
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.settings.deployment import DeploymentSettings
from edgewake.schemas.settings.input import InputSettings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.schemas.values import to_seconds
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.input.files import read_file
from edgewake.worker.input.sending import encode_event, ensure_input_topic, send_events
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
    if settings.input_format == "avro":
        raise EdgewakeError(
            "send cannot write Avro, and JSON would break the topic's other readers; "
            "send to a topic of its own, with `input_format` json there"
        )
    events, timed = read_file(file, settings)
    try:
        to_seconds(events[-1].ts, "s", time.time())
        for event in events if settings.text else ():
            check_size(encode_event(event, settings, timed)[1])
    except BadRecord as verdict:
        raise EdgewakeError(f"{file}: a worker would refuse an event, as {verdict}") from None
    if ensure_input_topic(make_admin(settings), settings.topic, partitions):
        log.info("created the input topic", topic=settings.topic, partitions=partitions)
    with show_progress("sending") as show:
        send_events(events, timed, settings, lambda done: show(done, len(events)))
    click.echo(f"Sent {len(events):,} events to {settings.topic}.")
