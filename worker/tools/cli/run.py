"""`edgewake run`, in a module of its own so that a worker loads no library of the tools."""

import click
import structlog

from edgewake.schemas.settings import GROUPS, Settings
from edgewake.worker.kafka.clients import stop_on_signals
from edgewake.worker.running import run_live
from edgewake.worker.tools.cli.options import with_settings

log = structlog.get_logger()


@click.command()
@with_settings(*GROUPS)
def run(settings: Settings) -> None:
    """Learn from the input topic and publish vectors, until SIGTERM."""
    run_live(settings, stop_on_signals())
    log.info("stopped")
