"""Runs the real worker on a throwaway deployment, and picks what to show of it."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from edgewake.schemas.events import EdgeEvent, Event
from edgewake.schemas.mapping import flat_settings
from edgewake.schemas.settings import InputSettings, ModelSettings, Settings
from edgewake.worker.client import Recommender
from edgewake.worker.demo.cluster import built_in_cluster, real_cluster
from edgewake.worker.demo.stream import feed
from edgewake.worker.runtime.startup import open_worker

SHOWN_SRC = 5
SHOWN_DST = 3


@contextmanager
def learn_and_read_back(
    settings: Settings,
    events: Sequence[Event],
    progress: AbstractContextManager[Callable[[int, int], None]],
) -> Iterator[Recommender]:
    """Block until the events are learned, and yield a client. Raises EdgewakeError."""
    cluster = real_cluster if "brokers" in settings.model_fields_set else built_in_cluster
    with (
        tempfile.TemporaryDirectory(prefix="edgewake-") as folder,
        cluster(_own_deployment(settings, Path(folder))) as (settings, admin, layout),
        open_worker(settings, layout, admin) as worker,
        Recommender(settings) as client,
    ):
        client.wait_until_caught_up()  # so that it reads all before the built-in broker drops any
        with progress as report:
            feed(worker, settings, events, report)
        client.wait_until_caught_up()
        yield client


def sample_recommendations(
    events: Sequence[Event], client: Recommender
) -> list[tuple[str, str, str]]:
    """For a few lately active src: the id, its latest dst, and the best that it has not seen."""
    edges = (event for event in events if isinstance(event, EdgeEvent))
    added = [event for event in edges if event.op == "add" and client.has("src", event.src)]
    lately = Counter(event.src for event in added[-200:])
    rows = []
    for node, _ in lately.most_common(SHOWN_SRC):
        seen = [event.dst for event in added if event.src == node]
        unseen = [dst for dst, _ in client.recommend(node, SHOWN_DST, exclude=seen)]
        rows.append((node, ", ".join(seen[-SHOWN_DST:]), ", ".join(unseen)))
    return rows


def _own_deployment(settings: Settings, folder: Path) -> Settings:
    """Whatever deployment the settings name, the demo keeps away from it."""
    name = f"edgewake-demo-{uuid.uuid4().hex[:8]}"
    kept = {*InputSettings.model_fields, *ModelSettings.model_fields, "brokers", "kafka"}
    fresh = {key: field.default for key, field in Settings.model_fields.items() if key not in kept}
    own = {"name": name, "topic": f"{name}-events", "state_dir": folder, "input_format": "json"}
    return flat_settings(settings).model_copy(update=fresh | own)
