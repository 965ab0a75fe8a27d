"""`edgewake restore`."""

import shlex
from contextlib import closing
from pathlib import Path

import click
import structlog

from edgewake.core.snapshots import BadSnapshot, SnapshotFile
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import GROUPS, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import printable
from edgewake.worker.cli.progress import show_progress
from edgewake.worker.cli.range_flags import event_time
from edgewake.worker.input.handover import describe_handover
from edgewake.worker.operations.from_snapshot import SnapshotPlan
from edgewake.worker.runtime.replaying import Request, run_replay
from edgewake.worker.runtime.startup import stop_on_signals

log = structlog.get_logger()


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--cut",
    type=event_time,
    metavar="TIME",
    help="On another topic, `run` learns the events from this time on. Default: after the "
    "snapshot's latest.",
)
@with_settings(*GROUPS)
def restore(settings: Settings, file: Path, cut: float | None) -> None:
    """Make a new deployment from a snapshot, and publish every vector.

    FILE comes from `backup`, or from a model's `save`. Settings default to those that it holds.
    """
    try:
        with closing(SnapshotFile(file)) as snapshot:
            wanted = SnapshotPlan(snapshot, settings, cut)
            settings, request = wanted.settings, Request(wanted.text, wanted.plan, None, snapshot)
            plan = run_replay(settings, request, stop_on_signals(), show_progress("publishing"))
    except BadSnapshot as error:
        raise EdgewakeError(str(error)) from None
    if plan.finished:
        click.echo(f"{settings.name} was restored from this snapshot already.")
        return
    log.warning("nodes that were erased since the snapshot are back; erase them again")
    click.echo(f"Restored {settings.name}, and published every vector.")
    if plan.ends:
        click.echo(f"`edgewake run` will go on from the snapshot's offsets in {settings.topic}.")
    else:
        click.echo("\n".join(describe_handover(settings, plan.cut, snapshot.header.last_ts)))
    needed = {"name": settings.name} | wanted.needed_settings()
    flags = [part for name, value in needed.items() for part in _flag(name, value)]
    click.echo(printable(f"Give it these settings: {shlex.join(flags)}"))


def _flag(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return [flag]
    return [flag, ",".join(value) if isinstance(value, list) else str(value)]
