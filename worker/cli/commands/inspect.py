"""`edgewake inspect`."""

import json
from contextlib import closing
from typing import Any

import click
import msgspec

from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.schemas.stored.manifest import Head, Tally
from edgewake.worker.cli.components import show_components
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import Probe
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.state.committed import read_snapshot


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--components", is_flag=True, help="Print only a tensor's top entries by component.")
@with_settings(DeploymentSettings)
def inspect(settings: Settings, as_json: bool, components: bool) -> None:
    """Print a deployment's offsets, lag, counts and state digest, as committed to Kafka."""
    heads, learner = read_snapshot(settings, make_admin(settings))
    first = heads[min(heads)]
    if components:
        show_components(settings.model_copy(update=first.settings), as_json)
        return
    replay = first.replay
    summary = {
        "name": settings.name,
        "topic": first.settings["topic"],
        "model": first.settings["model"],
        "shards": first.shards,
        "replay": replay and ("finished" if replay.finished else "unfinished"),
        **msgspec.structs.asdict(sum((head.tally for head in heads.values()), Tally())),
        "digest": learner and learner.ledger.digest(),
    }
    counts = learner.ledger.counts() if learner else {}
    partitions, mailboxes = _lags(settings, first.settings["topic"], heads)
    if as_json:
        lags = {"partitions": partitions, "mailboxes": mailboxes}
        click.echo(json.dumps(summary | {"counts": counts} | lags))
        return
    print_table(
        "Deployment", ("", ""), [(k, _text(v)) for k, v in [*summary.items(), *counts.items()]]
    )
    for title, rows in (("Input", partitions), ("Mailboxes", mailboxes)):
        print_table(title, list(rows[0]), [list(row.values()) for row in rows])
    if learner is None:
        click.echo("Commits never paused, so there are no counts or digest; try again.", err=True)


def _text(value: Any) -> str | None:
    return f"{value:,}" if isinstance(value, int) else value


def _lags(
    settings: Settings, topic: str, heads: dict[int, Head]
) -> tuple[list[dict[str, int]], list[dict[str, int]]]:
    inputs = {number: at for head in heads.values() for number, at in head.positions.items()}
    mail = {shard: head.mail_position for shard, head in heads.items()}
    with closing(Probe(settings, "read_committed")) as probe:

        def rows(topic: str, positions: dict[int, int]) -> list[dict[str, int]]:
            spans = probe.spans((topic, number) for number in sorted(positions))
            return [
                {"partition": n, "offset": positions[n], "end": end, "lag": end - positions[n]}
                for (_, n), (_, end) in spans.items()
            ]

        return rows(topic, inputs), rows(Topics.of(settings).mailbox, mail)
