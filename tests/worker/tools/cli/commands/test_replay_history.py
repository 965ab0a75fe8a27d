"""A replay of files, or of a range of event time, and the `run` that follows it."""

import json
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edgewake.schemas.settings import Settings
from tests.support.click_stream import clicks, edges_after
from tests.support.event_files import read_events
from tests.support.promises import check_output_equals_state, edges_of
from tests.support.waiting import eventually


def write_folder(folder, events):
    """Write two files whose times interleave, as Spark's do."""
    for part in range(2):
        (path := folder / f"day={part}" / "part-0.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(events[part::2]), path)
    (folder / "_SUCCESS").touch()
    return folder


def edges_once_run(deployment):
    deployment.start()
    deployment.wait_until_caught_up()
    eventually(lambda: check_output_equals_state(deployment, deployment.snapshot()))
    return edges_of(deployment.snapshot())


def test_inspect_says_that_the_topic_is_unread_after_a_cut_until_run(deploy, tmp_path):
    deployment, events = deploy(), list(islice(clicks(), 400))
    deployment.send(events[100:])
    unwanted = [one | {"src": "unwanted"} for one in events[200:300]]
    history = write_folder(tmp_path / "history", events[:200] + unwanted)
    deployment.command("replay", history, "--cut", events[200]["ts"])
    for flags in ([], ["--quick"]):
        assert "Input: not read yet" in deployment.command("inspect", *flags).stdout
    assert edges_once_run(deployment) == edges_after(events)


def test_a_topic_is_cut_by_event_time_and_run_learns_the_rest(deploy):
    deployment, events = deploy(partitions=2), list(islice(clicks(), 600))
    deployment.send(events[:350] + events[450:500] + events[350:450] + events[500:])
    times = ("--from-event-time", events[100]["ts"], "--to-event-time", events[400]["ts"])
    deployment.command("replay", *times)
    assert edges_of(deployment.snapshot()) == edges_after(events[100:400])
    assert edges_once_run(deployment) == edges_after(events[100:])


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--to-event-time", "2020-01-01"], 1, "is empty: its events are from 2023-11-14"),
        (["--to-time", "2020-01-01"], 0, "the range is empty"),
    ],
)
def test_an_empty_range_says_so(deploy, flags, code, said):
    deployment = deploy()
    deployment.send(islice(clicks(), 10))
    assert said in deployment.command("replay", *flags, code=code).stderr


def test_a_day_that_is_sorted_by_dst_is_learned_and_sent_in_the_order_that_evaluate_reads(
    deploy, tmp_path
):
    rows = sorted((f"a{n % 31}", f"u{n % 23}") for n in range(300))
    (path := tmp_path / "day.csv").write_text(
        "dst,src,ts\n" + "".join(f"{dst},{src},2023-11-14\n" for dst, src in rows)
    )
    events = read_events(path, Settings())
    assert [(event.dst, event.src) for event in events] != rows
    sent, replayed = deploy(), deploy()
    sent.command("send", path)
    values = [json.loads(record.value()) for record in sent.records(sent.topics.input)]
    assert [(one["src"], one["dst"]) for one in values] == [(one.src, one.dst) for one in events]
    sent.command("replay")
    replayed.command("replay", path)
    assert replayed.digest() == sent.digest()
