"""`edgewake demo`."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent, Event
from edgewake.schemas.mapping import flat_settings
from edgewake.schemas.settings import DeploymentSettings, InputSettings, ModelSettings, Settings
from edgewake.worker.cli.components import find_components, print_components
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.demo.cluster import built_in_cluster, real_cluster
from edgewake.worker.demo.stream import feed, reading_back
from edgewake.worker.demo.synthetic import news_clicks
from edgewake.worker.input.files import read_events
from edgewake.worker.output.published import Table
from edgewake.worker.runtime.startup import open_worker

SYNTHETIC_EVENTS = 30_000
SHOWN_SRC = 5
SHOWN_DST = 3


@click.command()
@click.argument("file", required=False, type=click.Path(True, dir_okay=False, path_type=Path))
@click.option(
    "--limit", type=click.IntRange(1), default=100_000, show_default=True, help="The most events."
)
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def demo(settings: Settings, file: Path | None, limit: int) -> None:
    """Run the real worker on FILE, or on a synthetic stream, and show what it has learned.

    It uses a built-in broker unless --brokers names a real one.
    """
    events = _events(settings, file, limit)
    cluster = real_cluster if "brokers" in settings.model_fields_set else built_in_cluster
    with (
        tempfile.TemporaryDirectory(prefix="edgewake-") as folder,
        cluster(_own_deployment(settings, Path(folder))) as (settings, admin, layout),
        open_worker(settings, layout, admin) as worker,
        reading_back(settings, admin, layout.topics.outputs[0]) as published,
        show_progress("learning") as report,
    ):
        feed(worker, settings, events, report)
    tables = published.tables()
    counts = " and ".join(f"{len(table.ids):,} {role}" for role, table in tables.items())
    click.echo(f"Learned {len(events):,} events; read {counts or 'no'} vectors back from Kafka.\n")
    if settings.model == "edge" and len(tables) == 2:
        _show_recommendations([event for event in events if isinstance(event, EdgeEvent)], tables)
    elif settings.model == "tensor" and tables:
        print_components(find_components(tables, settings.modes))


def _events(settings: Settings, file: Path | None, limit: int) -> Sequence[Event]:
    if file is None:
        if settings.model == "tensor":
            raise EdgewakeError("the demo of a tensor needs a FILE of tuples or of text")
        click.echo("No file was given, so this stream of news clicks is synthetic.")
        return news_clicks(min(limit, SYNTHETIC_EVENTS), settings.seed)
    events = read_events(file, settings)
    if len(events) > limit:
        click.echo(f"Taking the first {limit:,} of {len(events):,} events; --limit changes that.")
    return events[:limit]


def _own_deployment(settings: Settings, folder: Path) -> Settings:
    """Whatever deployment the settings name, the demo keeps away from it."""
    name = f"edgewake-demo-{uuid.uuid4().hex[:8]}"
    kept = {*InputSettings.model_fields, *ModelSettings.model_fields, "brokers", "kafka"}
    fresh = {key: field.default for key, field in Settings.model_fields.items() if key not in kept}
    own = {"name": name, "topic": f"{name}-events", "state_dir": folder, "input_format": "json"}
    return flat_settings(settings).model_copy(update=fresh | own)


def _show_recommendations(events: list[EdgeEvent], tables: dict[str, Table]) -> None:
    src = dict(zip(tables["src"].ids, tables["src"].rows, strict=True))
    added = [event for event in events if event.op == "add" and event.src in src]
    lately = Counter(event.src for event in added[-200:])
    rows = []
    for node, _ in lately.most_common(SHOWN_SRC):
        seen = [event.dst for event in added if event.src == node]
        ranked = tables["dst"].top(src[node], len(set(seen)) + SHOWN_DST)
        unseen = [dst for dst, _ in ranked if dst not in seen]
        rows.append((node, ", ".join(seen[-SHOWN_DST:]), ", ".join(unseen[:SHOWN_DST])))
    print_table("Recommendations", ("src", "latest dst", "top unseen dst"), rows)
