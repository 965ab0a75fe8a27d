"""`edgewake inspect`."""

import json
from typing import Any

import click

from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.worker.cli.component_table import print_components
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.output.components import Component, read_components
from edgewake.worker.state.committed import read_snapshot
from edgewake.worker.state.summary import Summary, summarise


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--components", is_flag=True, help="Print only a tensor's top entries by component.")
@with_settings(DeploymentSettings)
def inspect(settings: Settings, as_json: bool, components: bool) -> None:
    """Print a deployment's offsets, lag, counts and state digest, as committed to Kafka."""
    snapshot = read_snapshot(settings, make_admin(settings))
    if components:
        _print_components(read_components(snapshot.recorded_settings(settings)), as_json)
    else:
        _print_summary(summarise(settings, snapshot), as_json)


def _print_components(components: list[Component], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([component._asdict() for component in components]))
    else:
        print_components(components)


def _print_summary(summary: Summary, as_json: bool) -> None:
    facts, counts, partitions, mailboxes = summary
    if as_json:
        lags = {"partitions": partitions, "mailboxes": mailboxes}
        click.echo(json.dumps(facts | {"counts": counts} | lags))
        return
    print_table(
        "Deployment", ("", ""), [(k, _text(v)) for k, v in [*facts.items(), *counts.items()]]
    )
    for title, rows in (("Input", partitions), ("Mailboxes", mailboxes)):
        print_table(title, list(rows[0]), [list(row.values()) for row in rows])
    if facts["digest"] is None:
        click.echo("Commits never paused, so there are no counts or digest; try again.", err=True)


def _text(value: Any) -> str | None:
    return f"{value:,}" if isinstance(value, int) else value
