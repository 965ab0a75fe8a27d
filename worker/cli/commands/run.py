"""`edgewake run`."""

import click
import structlog

from edgewake.schemas.settings import GROUPS, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.runtime.live import run_live
from edgewake.worker.runtime.startup import stop_on_signals

log = structlog.get_logger()


@click.command()
@with_settings(*GROUPS)
def run(settings: Settings) -> None:
    """Learn from the input topic and publish vectors, until SIGTERM."""
    run_live(settings, stop_on_signals())
    log.info("stopped")
