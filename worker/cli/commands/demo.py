"""`edgewake demo`."""

from collections.abc import Sequence
from pathlib import Path

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.settings import DeploymentSettings, InputSettings, ModelSettings, Settings
from edgewake.worker.cli.component_table import print_components
from edgewake.worker.cli.file_argument import FILES_HELP, file_argument, read_history
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.demo.showcase import learn_and_read_back, sample_recommendations
from edgewake.worker.demo.synthetic import news_clicks
from edgewake.worker.output.components import find_components

SYNTHETIC_EVENTS = 30_000


@click.command(epilog=FILES_HELP)
@file_argument(required=False)
@click.option(
    "--limit", type=click.IntRange(1), default=100_000, show_default=True, help="The most events."
)
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def demo(settings: Settings, file: tuple[Path, ...], limit: int) -> None:
    """Run the real worker on FILE, or on a synthetic stream, and show what it has learned.

    It uses a built-in broker unless --brokers names a real one.
    """
    events = _events(settings, file, limit)
    with learn_and_read_back(settings, events, show_progress("learning")) as client:
        tables = client.tables()
        rows = sample_recommendations(events, client)
    counts = " and ".join(f"{len(table.ids):,} {role}" for role, table in tables.items())
    click.echo(f"Learned {len(events):,} events; read {counts or 'no'} vectors back from Kafka.\n")
    if settings.model == "edge" and len(tables) == 2:
        print_table("Recommendations", ("src", "latest dst", "top unseen dst"), rows)
    elif settings.model == "tensor" and tables:
        print_components(find_components(tables, settings.modes))


def _events(settings: Settings, file: tuple[Path, ...], limit: int) -> Sequence[Event]:
    if not file:
        if settings.model == "tensor":
            raise EdgewakeError("the demo of a tensor needs a FILE of tuples or of text")
        click.echo("No file was given, so this stream of news clicks is synthetic.")
        return news_clicks(min(limit, SYNTHETIC_EVENTS), settings.seed)
    with read_history(file, settings) as history:
        if (total := history.total) > limit:
            click.echo(f"Taking the first {limit:,} of {total:,} events; --limit changes that.")
        return history.first(limit)
