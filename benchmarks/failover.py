"""How long a worker stalls when one of three brokers is lost, and how much of that is Kafka's.

Run as `python -m benchmarks.failover`. The brokers and the worker have their default timeouts.
"""

import json
import re
import tempfile
import threading
import time
from contextlib import contextmanager
from itertools import cycle, islice, pairwise
from pathlib import Path

import click

from benchmarks.markdown import print_table
from edgewake.worker.kafka.clients import make_producer
from tests.support.broker import free_port
from tests.support.broker_cluster import Cluster
from tests.support.click_stream import clicks
from tests.support.deployments import Deployment
from tests.support.programs import fetch
from tests.support.waiting import wait_until

KAFKA_DEFAULTS = {
    "broker.heartbeat.interval.ms": 2_000,
    "broker.session.timeout.ms": 9_000,
    "replica.fetch.backoff.ms": 1_000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000,
}
WORKER_DEFAULTS = {"heartbeat.interval.ms": 1_000, "transaction.timeout.ms": 60_000}
PARTITIONS = 3
SAMPLE_EVERY = 0.05
SETTLING = 5.0  # seconds of steady commits that end a stall


@contextmanager
def sampling(deployment, http):
    """Send 100 events a second, and yield the times at which the worker's count of them rose."""
    rises, done = [], threading.Event()

    def sample():
        producer, events, before = make_producer(deployment.settings), clicks(), 0.0
        while not done.wait(SAMPLE_EVERY):
            for event in islice(events, 5):
                producer.produce(deployment.topics.input, json.dumps(event), event["src"])
            page = fetch(f"http://{http}/metrics?name[]=edgewake_events_total") or ""
            found = re.search(r"^edgewake_events_total (.+)", page, re.MULTILINE)
            if found and float(found[1]) > before:
                before = float(found[1])
                rises.append(time.monotonic())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield rises
    finally:
        done.set()
        thread.join()


def wait_until_steady(rises):
    began = time.monotonic()

    def steady():
        now = time.monotonic()
        recent = [now - SETTLING, *(at for at in rises if at > now - SETTLING), now]
        return now - began > SETTLING and max(b - a for a, b in pairwise(recent)) < 1

    wait_until(steady, "steady commits")


def lose_once(cluster, deployment, worker, rises, node, freeze):
    cluster.elect_preferred_leaders()
    wait_until_steady(rises)
    roles = {
        "controller": cluster.controller(),
        "group's coordinator": cluster.group_coordinator(deployment.name),
        "transactions' coordinator": cluster.transaction_coordinator(f"{deployment.name}-a"),
    }
    restores, first = len(worker.logs("restored")), len(rises) - 1
    with node.frozen() if freeze else cluster.without(node):
        lost = time.monotonic()
        cluster.wait_until_replaced(node)
        election = time.monotonic() - lost
        wait_until_steady(rises)
        _, resumed = max(pairwise(rises[first:]), key=lambda pair: pair[1] - pair[0])
        stall, restores = resumed - lost, len(worker.logs("restored")) - restores
    cluster.wait_until_in_sync()
    held = ", ".join(["leader", *(role for role, holder in roles.items() if holder is node)])
    return [held, *(f"{s:.1f}" for s in (stall, election, stall - election)), str(restores)]


@click.command()
@click.option("--losses", default=6, show_default=True, help="The nodes are lost in turn.")
@click.option("--freeze", is_flag=True, help="Make the node fall silent, as a lost machine does.")
def main(losses, freeze):
    http = f"127.0.0.1:{free_port()}"
    with (
        Cluster(KAFKA_DEFAULTS) as cluster,
        tempfile.TemporaryDirectory() as folder,
        Deployment(cluster.address, Path(folder), PARTITIONS, kafka=WORKER_DEFAULTS) as deployment,
        sampling(deployment, http) as rises,
    ):
        worker = deployment.start(http=http)
        worker.wait_for_log("restored")
        victims = islice(cycle(cluster.nodes.values()), losses)
        print_table(
            ("the lost node was", "stall, s", "Kafka's election, s", "the rest, s", "restores"),
            (lose_once(cluster, deployment, worker, rises, node, freeze) for node in victims),
        )


if __name__ == "__main__":
    main()
