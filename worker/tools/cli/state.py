"""`edgewake inspect` and `backup`, which read a deployment's committed state beside its workers."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict, replace

from edgewake.core.snapshots import write_snapshot
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.schemas.stored.manifest import (
    Origin,
    RecordCounts,
    ShardManifest,
    encode_origin,
    recorded_settings,
)
from edgewake.worker.backfill import unfinished_replay
from edgewake.worker.group.peers import Mailboxes
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.serving.follower import read_published
from edgewake.worker.store.committed import read_committed
from edgewake.worker.store.deployments import read_deployment
from edgewake.worker.tools.cli.options import NEW_FILE, with_settings
from edgewake.worker.tools.components import (
    factors_in,
    find_components,
    print_components,
    top_option,
)
from edgewake.worker.tools.terminal import print_table, printable

QUIET_TIMEOUT = 120.0  # how long a backup waits for a moment at which no worker is committing


@click.command()
@click.argument("file", type=NEW_FILE)
@with_settings(DeploymentSettings)
def backup(settings: Settings, file: Path) -> None:
    """Write a deployment's model, settings and offsets to FILE. Its workers may go on running."""
    if not file.resolve().parent.is_dir():
        raise EdgewakeError(f"there is no folder {file.parent} to write {file.name} in")
    admin = make_admin(settings)
    manifests, model, unread = read_committed(settings, admin, QUIET_TIMEOUT, mailbox=True)
    first = manifests[min(manifests)]
    if first.replay and not first.replay.finished:
        raise unfinished_replay(settings.name)
    if model is None:
        raise EdgewakeError(
            f"in {QUIET_TIMEOUT:.0f} s there was no moment at which no worker was committing; "
            "try again, or raise `commit_interval`"
        )
    Mailboxes({}, model.replica).read(unread, model.apply)
    snapshot = model.snapshot()
    origin = Origin(
        shards=first.shards,
        topic_id=first.topic_ids[first.settings["topic"]],
        positions=_positions(manifests),
        cut=first.replay.cut if first.replay else None,
        record_counts=sum((one.record_counts for one in manifests.values()), RecordCounts()),
        publish_seen=max(one.published_seen or 0 for one in manifests.values()),
        publish_lists=any(one.publish_lists for one in manifests.values()),
    )
    header = replace(snapshot.header, settings=first.settings, deployment=encode_origin(origin))
    write_snapshot(file, snapshot._replace(header=header))
    counts = ", ".join(f"{count:,} {kind}" for kind, count in model.counts().items())
    click.echo(printable(f"Wrote {counts} to {file}."))


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--components", is_flag=True, help="Print only a tensor's components.")
@top_option
@click.option("--quick", is_flag=True, help="Do not load the model, and so print no digest.")
@with_settings(DeploymentSettings)
def inspect(settings: Settings, as_json: bool, components: bool, top: int, quick: bool) -> None:
    """Print a deployment's offsets, lag, counts and state digest, as committed to Kafka."""
    admin = make_admin(settings)
    if components or quick:
        manifests, model = read_deployment(settings, admin), None
    else:
        manifests, model, _ = read_committed(settings, admin)
        if model is None:
            click.echo("Commits never paused, so there is no digest; try again.", err=True)
    first = manifests[min(manifests)]
    if components:
        _inspect_components(recorded_settings(first, settings), top, as_json)
        return
    facts: dict[str, Any] = {
        "name": settings.name,
        "topic": first.settings["topic"],
        "model": first.settings["model"],
        "shards": first.shards,
        "format": max(one.format for one in manifests.values()),
        "replay": first.replay and ("finished" if first.replay.finished else "unfinished"),
        **asdict(sum((one.record_counts for one in manifests.values()), RecordCounts())),
        "digest": None if model is None else model.digest(),
    }
    stored: Counter[str] = Counter()
    for manifest in manifests.values():
        stored.update(manifest.counts)
    counts = stored if model is None else model.counts()
    read = {shard: one.mailbox_position for shard, one in manifests.items()}
    with closing(OffsetReader(settings, "read_committed")) as reader:
        inputs = _lags(reader, first.settings["topic"], _positions(manifests))
        mailboxes = _lags(reader, Topics.of(settings).mailbox, read)
    if as_json:
        details = {"counts": counts, "partitions": inputs, "mailboxes": mailboxes}
        click.echo(json.dumps(facts | details))
        return
    pairs = [*facts.items(), *counts.items()]
    cells = [(name, f"{value:,}" if isinstance(value, int) else value) for name, value in pairs]
    print_table("Deployment", ("", ""), cells)
    for title, rows in (("Input", inputs), ("Mailboxes", mailboxes)):
        if rows:
            print_table(title, list(rows[0]), [list(row.values()) for row in rows])
        else:  # after a replay of files or a restore, until `run`
            click.echo(f"{title}: not read yet\n")


def _positions(manifests: dict[int, ShardManifest]) -> dict[int, int]:
    return {number: at for one in manifests.values() for number, at in one.positions.items()}


def _lags(reader: OffsetReader, topic: str, positions: dict[int, int]) -> list[dict[str, int]]:
    spans = reader.spans((topic, number) for number in sorted(positions))
    return [
        {"partition": n, "offset": positions[n], "end": end, "lag": end - positions[n]}
        for (_, n), (_, end) in spans.items()
    ]


def _inspect_components(settings: Settings, top: int, as_json: bool) -> None:
    if settings.model != "tensor":
        raise EdgewakeError(f"only a tensor has components, and {settings.name} learns edges")
    components = find_components(factors_in(read_published(settings), settings.modes), top)
    if as_json:
        click.echo(json.dumps(list(map(asdict, components))))
    else:
        print_components(components)
