"""Runs a live worker until it is told to stop."""

import threading
from contextlib import closing

from edgewake.schemas.settings import Settings
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import prepare_topics
from edgewake.worker.runtime.startup import open_worker
from edgewake.worker.state.backfill import REPLAYING, unfinished_replay


def run_live(settings: Settings, stop: threading.Event) -> None:
    """Block until `stop` is set and the last commit is made. Raises EdgewakeError."""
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
