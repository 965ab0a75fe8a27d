"""`edgewake backup`."""

from pathlib import Path

import click

from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import printable
from edgewake.worker.operations.backing_up import back_up


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_settings(DeploymentSettings)
def backup(settings: Settings, file: Path) -> None:
    """Write a deployment's model, settings and offsets to FILE. Its workers may go on running."""
    counts = ", ".join(f"{count:,} {kind}" for kind, count in back_up(settings, file).items())
    click.echo(printable(f"Wrote {counts} to {file}."))
