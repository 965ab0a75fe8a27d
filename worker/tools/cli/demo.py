"""`edgewake demo`: runs the real worker on a throwaway deployment, and shows what it learned."""

import itertools
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent, Event
from edgewake.schemas.mapping import flat_settings
from edgewake.schemas.settings import (
    DeploymentSettings,
    InputSettings,
    ModelSettings,
    ServiceSettings,
    Settings,
)
from edgewake.worker.client import Recommender
from edgewake.worker.kafka.clients import (
    CONNECT_TIMEOUT,
    make_admin,
    make_producer,
    retry,
    stop_on_signals,
)
from edgewake.worker.kafka.topics import (
    Layout,
    Topics,
    create_topics,
    delete_topics,
    prepare_topics,
)
from edgewake.worker.loop import Worker
from edgewake.worker.running import open_worker
from edgewake.worker.service.server import serving, split_address
from edgewake.worker.tools.cli.options import EVENT_FILES, FILES_HELP, with_settings
from edgewake.worker.tools.cli.send import encode_event, flat_events
from edgewake.worker.tools.components import factors_in, find_components, print_components
from edgewake.worker.tools.files.history import read_history
from edgewake.worker.tools.synthetic import news_catalogue, news_clicks
from edgewake.worker.tools.terminal import print_table, show_progress

SYNTHETIC_EVENTS = 30_000
LIVE_RATE = 10  # events a second, with --serve
SHOWN_SRC = 5
SHOWN_DST = 3


@click.command(epilog=FILES_HELP)
@click.argument("file", nargs=-1, type=EVENT_FILES)
@click.option(
    "--limit", type=click.IntRange(1), default=100_000, show_default=True, help="The most events."
)
@click.option("--serve", is_flag=True, help="Keep the stream running, and serve its page.")
@with_settings(DeploymentSettings, InputSettings, ModelSettings, ServiceSettings)
def demo(settings: Settings, file: tuple[Path, ...], limit: int, serve: bool) -> None:
    """Run the real worker on FILE, or on a synthetic stream, and show what it has learned.

    It uses a built-in broker unless --brokers names a real one.
    """
    if serve:
        if settings.model != "edge":
            raise EdgewakeError("--serve shows the edge model only")
        split_address(settings)
    events = _events(settings, file, limit)
    cluster = real_cluster if "brokers" in settings.model_fields_set else built_in_cluster
    with (
        tempfile.TemporaryDirectory(prefix="edgewake-") as folder,
        cluster(_own_deployment(settings, Path(folder))) as (own, admin, layout),
        open_worker(own, layout, admin) as worker,
        Recommender(own) as client,
    ):
        client.wait_until_caught_up()
        if serve:
            clicks = (one.dst for one in events if not file and isinstance(one, EdgeEvent))
            history = [*news_catalogue(dict.fromkeys(clicks)), *events[: len(events) * 4 // 5]]
            with serving(client, settings.model_copy(update={"name": "demo"})) as url:
                feed(worker, own, history, client)
                stop = stop_on_signals()
                click.echo(f"The page is at {url}\nEvents keep coming; Ctrl-C stops them.")
                _keep_sending(worker, own, events[len(events) * 4 // 5 :], stop)
            return
        feed(worker, own, events, client)
        counts, rows = client.counts(), sample_recommendations(events, client)
        tables = client.tables() if settings.model == "tensor" else {}
    found = " and ".join(f"{count:,} {role}" for role, count in counts.items())
    click.echo(f"Learned {len(events):,} events; read {found or 'no'} vectors back from Kafka.\n")
    if tables:
        print_components(find_components(factors_in(tables, settings.modes)))
    elif len(counts) == 2:
        print_table("Recommendations", ("src", "latest dst", "top unseen dst"), rows)


def _keep_sending(
    worker: Worker, settings: Settings, events: Sequence[Event], stop: threading.Event
) -> None:
    """Send the events at a steady pace, and then over and over, dated as they are sent."""
    producer, flat, began = make_producer(settings), list(flat_events(events)), time.monotonic()
    for sent in itertools.count():
        while not stop.is_set() and time.monotonic() < began + sent / LIVE_RATE:
            worker.step()
        if stop.is_set():
            return
        key, value = encode_event(flat[sent % len(flat)], settings, timed=sent < len(flat))
        producer.produce(settings.topic, value, key)
        producer.poll(0)


def _events(settings: Settings, file: tuple[Path, ...], limit: int) -> Sequence[Event]:
    if not file:
        if settings.model == "tensor":
            raise EdgewakeError("the demo of a tensor needs a FILE of tuples or of text")
        click.echo("No file was given, so this stream of news clicks is synthetic.")
        return news_clicks(min(limit, SYNTHETIC_EVENTS), settings.seed)
    with read_history(file, settings) as history:
        if (total := history.total) > limit:
            click.echo(f"Taking the first {limit:,} of {total:,} events; --limit changes that.")
        return history.first(limit)


def sample_recommendations(events: Sequence[Event], client: Recommender) -> list[tuple[str, ...]]:
    """For a few lately active src: the id, its latest dst, and the best that it has not seen."""
    edges = (event for event in events if isinstance(event, EdgeEvent))
    added = [event for event in edges if event.op == "add" and client.has("src", event.src)]
    lately = Counter(event.src for event in added[-200:])
    rows: list[tuple[str, ...]] = []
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


PARTITIONS = 4  # of every topic that the built-in broker makes


@contextmanager
def built_in_cluster(settings: Settings) -> Iterator[tuple[Settings, AdminClient, Layout]]:
    """It listens on loopback, has no admin interface, and keeps 5 MiB of each partition."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = host.list_topics(timeout=CONNECT_TIMEOUT).brokers.values()
    settings = settings.model_copy(update={"brokers": f"{broker.host}:{broker.port}", "kafka": {}})
    topics = Topics.of(settings)
    for name in (*topics.lasting, topics.dead_letters):
        host.list_topics(name, CONNECT_TIMEOUT)  # asking for a topic creates it
    ids, outputs = dict.fromkeys(topics.lasting, ""), dict.fromkeys(topics.outputs, PARTITIONS)
    layout = Layout(topics, 1, PARTITIONS, ids, output_partitions=outputs)
    yield settings, make_admin(settings), layout


@contextmanager
def real_cluster(settings: Settings) -> Iterator[tuple[Settings, AdminClient, Layout]]:
    """Create the topics of the demo's own deployment, and delete them afterwards."""
    admin = make_admin(settings)
    topics = Topics.of(settings)
    create_topics(admin, [NewTopic(topics.input, PARTITIONS)])
    try:
        yield settings, admin, prepare_topics(admin, settings)
    finally:
        delete_topics(admin, [*topics.lasting, topics.dead_letters])


# The built-in broker drops all but a partition's last 5 MiB, so the feeder may not run ahead.
BURST_EVENTS = 2_000
BURST_BYTES = 1 << 20


def feed(worker: Worker, settings: Settings, events: Sequence[Event], client: Recommender) -> None:
    """Send bursts of events, each once the client has read what the one before has changed."""
    producer = make_producer(settings)
    retry("reach the input topic", partial(producer.list_topics, settings.topic))
    events, sent = list(flat_events(events)), 0
    with show_progress("learning") as report:
        while sent < len(events):
            sent += _send_burst(producer, settings, events[sent : sent + BURST_EVENTS])
            while _committed(worker) < sent:
                worker.step()
            client.wait_until_caught_up()
            report(sent, len(events))
        worker.flush()
        client.wait_until_caught_up()


def _send_burst(producer: Producer, settings: Settings, events: Sequence[Event]) -> int:
    failures = []
    count = size = 0
    while count < len(events) and size < BURST_BYTES:
        key, value = encode_event(events[count], settings)
        producer.produce(settings.topic, value, key, on_delivery=lambda e, _: failures.append(e))
        count, size = count + 1, size + len(value)
    if producer.flush(3 * CONNECT_TIMEOUT) or any(failures):
        raise EdgewakeError(f"Kafka at {settings.brokers} does not take the demo's events")
    return count


def _committed(worker: Worker) -> int:
    manifests = worker.task.manifests.latest.values() if worker.task else ()
    return sum(one.record_counts.events + one.record_counts.dead_letters for one in manifests)
