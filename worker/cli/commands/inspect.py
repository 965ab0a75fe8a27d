"""`edgewake inspect`."""

import json
from typing import Any

import click
from confluent_kafka.admin import AdminClient

from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.schemas.stored.manifest import recorded_settings
from edgewake.worker.cli.component_table import print_components
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.output.components import Component, read_components
from edgewake.worker.state.latest_manifests import read_deployment
from edgewake.worker.state.summary import Summary, summarise


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--components", is_flag=True, help="Print only a tensor's top entries by component.")
@click.option("--quick", is_flag=True, help="Do not load the model, and so print no digest.")
@with_settings(DeploymentSettings)
def inspect(settings: Settings, as_json: bool, components: bool, quick: bool) -> None:
    """Print a deployment's offsets, lag, counts and state digest, as committed to Kafka."""
    admin = make_admin(settings)
    if components:
        manifests = read_deployment(settings, admin)
        recorded = recorded_settings(manifests[min(manifests)], settings)
        _print_components(read_components(recorded), as_json)
    elif quick:
        _print_summary(summarise(settings, read_deployment(settings, admin)), as_json)
    else:
        _print_summary(_summarise_model(settings, admin), as_json)


def _summarise_model(settings: Settings, admin: AdminClient) -> Summary:
    from edgewake.worker.state.committed import read_committed  # numba takes a second to import

    manifests, learner, _ = read_committed(settings, admin)
    summary = summarise(settings, manifests)
    if learner is None:
        click.echo("Commits never paused, so there is no digest; try again.", err=True)
        return summary
    facts = summary.facts | {"digest": learner.state.digest()}
    return summary._replace(facts=facts, counts=learner.state.counts())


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
        if rows:
            print_table(title, list(rows[0]), [list(row.values()) for row in rows])
        else:  # after a replay of files or a restore, until `run`
            click.echo(f"{title}: not read yet\n")


def _text(value: Any) -> str | None:
    return f"{value:,}" if isinstance(value, int) else value
