"""`edgewake export`."""

from pathlib import Path

import click

from edgewake.schemas.settings import DeploymentSettings, OutputSettings, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.output.exporting import export_vectors


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_settings(DeploymentSettings, OutputSettings)
def export(settings: Settings, file: Path) -> None:
    """Write the published ids and vectors to FILE: .npz for numpy, or .parquet for pandas."""
    tables = export_vectors(settings, file)
    counts = " and ".join(f"{len(table.ids):,} {role}" for role, table in tables.items())
    click.echo(f"Wrote {counts} vectors to {file}.")
