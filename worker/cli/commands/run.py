"""`edgewake run`."""

from contextlib import closing

import click
import structlog

from edgewake.schemas.settings import GROUPS, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import prepare_topics
from edgewake.worker.runtime.startup import open_worker, stop_on_signals
from edgewake.worker.state.backfill import REPLAYING, unfinished_replay

log = structlog.get_logger()


@click.command()
@with_settings(*GROUPS)
def run(settings: Settings) -> None:
    """Learn from the input topic and publish vectors, until SIGTERM."""
    stop = stop_on_signals()
    admin = make_admin(settings)
    layout = prepare_topics(admin, settings)
    # The restore would refuse too, but only after taking shards away from the replay.
    with closing(OffsetReader(settings)) as reader:
        if any(one.metadata == REPLAYING for one in reader.committed([(layout.topics.mailbox, 0)])):
            raise unfinished_replay(settings.name)
    with open_worker(settings, layout, admin) as worker:
        while not stop.is_set():
            worker.step()
        worker.flush()
    log.info("stopped")
