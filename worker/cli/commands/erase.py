"""`edgewake erase`."""

import signal
from pathlib import Path

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import MAX_ID_BYTES
from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.input.files.id_lists import read_ids
from edgewake.worker.kafka.retrying import shutdown
from edgewake.worker.operations.erasing import erase_nodes


@click.command()
@click.argument("role", type=click.Choice(["src", "dst"]))
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="A text file with one id to a line, or - for standard input.",
)
@with_settings(DeploymentSettings)
def erase(settings: Settings, role: str, ids: tuple[str, ...], file: Path | None) -> None:
    """Erase nodes from a deployment, and wait until its workers have committed that.

    The events that wait on the input topic are learned first, so none of them brings a node back.
    """
    wanted = list(dict.fromkeys([*ids, *(read_ids(file, settings.encoding) if file else ())]))
    if not wanted:
        raise EdgewakeError("no id was given; list some, or give a --file that has some")
    for one in wanted:
        if not 0 < len(encoded := one.encode(errors="ignore")) <= MAX_ID_BYTES or (
            encoded.decode() != one
        ):
            raise EdgewakeError(f"an id has from 1 to {MAX_ID_BYTES} bytes of UTF-8: {one[:40]!r}")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: shutdown.set())
    erase_nodes(settings, role, wanted)
    click.echo(f"Erased {len(wanted):,} {role}, or found them absent, in {settings.name}.")
