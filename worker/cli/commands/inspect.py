"""`edgewake inspect`."""

import json
from contextlib import closing
from typing import Any

import click
import msgspec

from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.schemas.stored.manifest import RecordCounts, ShardManifest
from edgewake.worker.cli.components import show_components
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.state.committed import read_snapshot


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--components", is_flag=True, help="Print only a tensor's top entries by component.")
@with_settings(DeploymentSettings)
def inspect(settings: Settings, as_json: bool, components: bool) -> None:
    """Print a deployment's offsets, lag, counts and state digest, as committed to Kafka."""
    manifests, learner = read_snapshot(settings, make_admin(settings))
    first = manifests[min(manifests)]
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
        **msgspec.structs.asdict(
            sum((manifest.record_counts for manifest in manifests.values()), RecordCounts())
        ),
        "digest": learner and learner.state.digest(),
    }
    counts = learner.state.counts() if learner else {}
    partitions, mailboxes = _lags(settings, first.settings["topic"], manifests)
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
    settings: Settings, topic: str, manifests: dict[int, ShardManifest]
) -> tuple[list[dict[str, int]], list[dict[str, int]]]:
    inputs = {
        number: at for manifest in manifests.values() for number, at in manifest.positions.items()
    }
    mail = {shard: manifest.mailbox_position for shard, manifest in manifests.items()}
    with closing(OffsetReader(settings, "read_committed")) as reader:

        def rows(topic: str, positions: dict[int, int]) -> list[dict[str, int]]:
            spans = reader.spans((topic, number) for number in sorted(positions))
            return [
                {"partition": n, "offset": positions[n], "end": end, "lag": end - positions[n]}
                for (_, n), (_, end) in spans.items()
            ]

        return rows(topic, inputs), rows(Topics.of(settings).mailbox, mail)
