"""Runs the real worker on a throwaway deployment, and picks what to show of it."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from edgewake.schemas.events import EdgeEvent, Event
from edgewake.schemas.mapping import flat_settings
from edgewake.schemas.settings import InputSettings, ModelSettings, Settings
from edgewake.worker.demo.cluster import built_in_cluster, real_cluster
from edgewake.worker.demo.stream import feed, reading_back
from edgewake.worker.output.published import Table
from edgewake.worker.runtime.startup import open_worker

SHOWN_SRC = 5
SHOWN_DST = 3


def learn_and_read_back(
    settings: Settings,
    events: Sequence[Event],
    progress: AbstractContextManager[Callable[[int, int], None]],
) -> dict[str, Table]:
    """Block until the events are learned, and return the vectors. Raises EdgewakeError."""
    cluster = real_cluster if "brokers" in settings.model_fields_set else built_in_cluster
    with (
        tempfile.TemporaryDirectory(prefix="edgewake-") as folder,
        cluster(_own_deployment(settings, Path(folder))) as (settings, admin, layout),
        open_worker(settings, layout, admin) as worker,
        reading_back(settings, admin, layout.topics.outputs[0]) as published,
        progress as report,
    ):
        feed(worker, settings, events, report)
    return published.tables()


def sample_recommendations(
    events: Sequence[Event], tables: dict[str, Table]
) -> list[tuple[str, str, str]]:
    """For a few lately active src: the id, its latest dst, and the best that it has not seen."""
    edges = (event for event in events if isinstance(event, EdgeEvent))
    src = dict(zip(tables["src"].ids, tables["src"].rows, strict=True))
    added = [event for event in edges if event.op == "add" and event.src in src]
    lately = Counter(event.src for event in added[-200:])
    rows = []
    for node, _ in lately.most_common(SHOWN_SRC):
        seen = [event.dst for event in added if event.src == node]
        ranked = tables["dst"].top(src[node], len(set(seen)) + SHOWN_DST)
        unseen = [dst for dst, _ in ranked if dst not in seen]
        rows.append((node, ", ".join(seen[-SHOWN_DST:]), ", ".join(unseen[:SHOWN_DST])))
    return rows


def _own_deployment(settings: Settings, folder: Path) -> Settings:
    """Whatever deployment the settings name, the demo keeps away from it."""
    name = f"edgewake-demo-{uuid.uuid4().hex[:8]}"
    kept = {*InputSettings.model_fields, *ModelSettings.model_fields, "brokers", "kafka"}
    fresh = {key: field.default for key, field in Settings.model_fields.items() if key not in kept}
    own = {"name": name, "topic": f"{name}-events", "state_dir": folder, "input_format": "json"}
    return flat_settings(settings).model_copy(update=fresh | own)
