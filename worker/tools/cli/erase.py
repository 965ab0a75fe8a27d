"""`edgewake erase` and `erasures`: erasing nodes, and exporting the list of those erased.

Erasures go through a deployment's mailbox, after the input that waits has been learned. An
exported list is JSON, with one erasure to a line.
"""

import csv
import json
import re
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import structlog
from confluent_kafka import KafkaException

from edgewake.core.tensor.words import TEXT_MODES, words_of
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import MAX_ID_BYTES, erasing, erasing_in
from edgewake.schemas.settings import DeploymentSettings, Settings
from edgewake.schemas.stored.mailbox import ERASURES_KEY, encode_forwarded
from edgewake.schemas.stored.manifest import is_upgrade, recorded_settings
from edgewake.schemas.vectors import output_topic, vector_key
from edgewake.worker.backfill import unfinished_replay
from edgewake.worker.kafka.clients import is_refusal, make_admin, send_records, shutdown
from edgewake.worker.kafka.offsets import OffsetReader, Partition, Span, read_records
from edgewake.worker.kafka.topics import Topics, describe, describe_input, partitions_of
from edgewake.worker.store.deployments import other_deployments, read_deployment
from edgewake.worker.store.erasure_list import extend_list, list_topic, read_list
from edgewake.worker.tools.cli.options import NEW_FILE, with_settings
from edgewake.worker.tools.files.source import FileProblem, unpack
from edgewake.worker.tools.terminal import printable

log = structlog.get_logger()

HOPS = 2  # an event is forwarded to its src's home, and from there a message goes to each dst's
POLL_EVERY, LOG_EVERY = 0.1, 5.0
LISTED = 20

_ONE_CELL = re.compile(r'"([^"]|"")+"|[^",;\t\0]+')


class Receipt(NamedTuple):
    """`erased` and `not_found` are None if the output, whose tombstones tell, may not be read.

    `listed_in` is the list of erasures, or None if that could not be written.
    """

    name: str
    role: str
    erased: list[str] | None
    not_found: list[str] | None
    listed_in: str | None
    not_reached: list[str]


@click.command()
@click.argument("role")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="A text file with one id to a line, or - for standard input.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the receipt as JSON.")
@with_settings(DeploymentSettings)
def erase(
    settings: Settings, role: str, ids: tuple[str, ...], file: Path | None, as_json: bool
) -> None:
    """Erase nodes from a deployment, and wait until its workers have committed that.

    ROLE is src or dst, or a tensor's mode. The events that wait on the input topic are learned
    first, so none of them brings a node back.
    """
    wanted = list(dict.fromkeys([*ids, *(read_ids(file, settings.encoding) if file else ())]))
    if not wanted:
        raise EdgewakeError("no id was given; list some, or give a --file that has some")
    for one in wanted:
        encoded = one.encode(errors="ignore")
        if not 0 < len(encoded) <= MAX_ID_BYTES or encoded.decode() != one:
            raise EdgewakeError(f"an id has from 1 to {MAX_ID_BYTES} bytes of UTF-8: {one[:40]!r}")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: shutdown.set())
    receipt = erase_nodes(settings, role, wanted)
    if as_json:
        click.echo(json.dumps(receipt._asdict()))
    else:
        click.echo("\n".join(map(printable, _lines(receipt, len(wanted)))))


def _lines(receipt: Receipt, count: int) -> Iterator[str]:
    name, role, erased, not_found, listed_in, not_reached = receipt
    if erased is None:
        yield f"Erased {count:,} {role} in {name}, or found them absent: this login cannot tell."
    else:
        yield f"Erased {len(erased):,} of {count:,} {role} in {name}."
    for title, ids in (("Erased", erased), ("Not found", not_found)):
        if ids:
            more = f", and {len(ids) - LISTED:,} more; see --json" * (len(ids) > LISTED)
            yield f"{title}: {', '.join(ids[:LISTED])}{more}"
    if listed_in:
        yield f"Listed in {listed_in}, so that no backfill or restore brings their past back."
    else:
        yield "Not listed, so a backfill or an earlier backup would bring their past back."
    yield "Not reached:"
    yield from (f"  {place}" for place in not_reached)


def read_ids(path: Path, encoding: str) -> list[str]:
    """Take each line as one cell of CSV. Raises EdgewakeError for a line that may hold several."""
    ids = []
    with unpack(path, encoding) as file:
        for numbers, lines in file.filled():
            for number, line in zip(numbers, map(str.strip, lines), strict=True):
                if len(line) > csv.field_size_limit() or not _ONE_CELL.fullmatch(line):
                    remedy = 'give one id to a line, in "quotes" if it has , ; or a tab'
                    raise FileProblem(remedy, number)
                ids += next(csv.reader([line]))
    return ids


def erase_nodes(settings: Settings, role: str, ids: Sequence[str]) -> Receipt:
    """Block until every worker has committed the erasures of distinct ids, or `shutdown` is set.

    Raises EdgewakeError, which says whether they were sent.
    """
    admin = make_admin(settings)
    manifests = read_deployment(settings, admin)
    first = manifests[min(manifests)]
    settings = recorded_settings(first, settings)
    topics = Topics.of(settings)
    known = ("src", "dst") if settings.model == "edge" else settings.modes or TEXT_MODES
    if role not in known:
        raise EdgewakeError(f"the roles of {settings.name} are {', '.join(known)}, not {role!r}")
    # A word is one node in all three modes, and the list has it under the first.
    listed_as, nodes = known[0] if settings.text else role, {one: one for one in ids}
    if settings.text:
        nodes = {one: _word(one) for one in ids}
    if first.replay and not first.replay.finished:
        raise unfinished_replay(settings.name)
    if is_upgrade(manifests.values()):
        raise EdgewakeError(f"{settings.name} must first be upgraded: start `run` of this release")

    inputs = partitions_of(describe(admin, [topics.input]))
    mailboxes = [(topics.mailbox, shard) for shard in range(first.shards)]
    with closing(OffsetReader(settings, "read_committed")) as reader:
        for partitions in (inputs, *[mailboxes] * HOPS):
            _wait_until_read(reader, partitions, "nothing was erased yet; run the command again")
        offsets = {one.partition: one.offset for one in reader.committed(inputs)}
        where = topics.input, first.topic_ids[topics.input], offsets, time.time()
        erasures = {one: Erasure(node_hash(listed_as, one), *where) for one in nodes.values()}
        roles = ("src", "dst") if settings.undirected else (role,)
        outputs = None
        with _unless_forbidden():
            names = {output_topic(settings, one) for one in roles}
            outputs = reader.ends(partitions_of(describe(admin, names)))

        is_listed = extend_list(settings, list(erasures.values()))
        make = erasing if settings.model == "edge" else partial(erasing_in, settings.modes)
        events = [make(listed_as, one, 0, erasure) for one, erasure in erasures.items()]
        # To shard 0, whose position a lone worker stores in every commit.
        messages = ((ERASURES_KEY, value) for value in encode_forwarded(events))
        sent = send_records(settings, topics.mailbox, messages)
        pending = "the erasures were sent, and the workers will apply them when they run"
        _wait_until_read(reader, mailboxes[:1], pending, sent)
        for _ in range(HOPS):
            _wait_until_read(reader, mailboxes, pending)

    erased = not_found = None
    if outputs is not None:
        with _unless_forbidden():  # each node that a worker had gets a tombstone
            gone = _tombstones_since(settings, outputs)
            found = {
                one for one in ids if any(vector_key(each, nodes[one]) in gone for each in roles)
            }
            erased = [one for one in ids if one in found]
            not_found = [one for one in ids if one not in found]
    others = other_deployments(settings, admin).items()
    readers = (name for name, one in others if one.settings["topic"] == topics.input)
    not_reached = [
        *(f"the deployment {name}" for name in readers),
        f"the events on {topics.input}, and in files",
        f"the dead letters on {topics.dead_letters}",
        "snapshots, exports, and the state folders of stopped workers",
        "stores that ignore tombstones",
    ]
    listed_in = list_topic(settings) if is_listed else None
    return Receipt(settings.name, role, erased, not_found, listed_in, not_reached)


def _word(given: str) -> str:
    """Spell it as the model does."""
    if len(words := words_of(given)) != 1:
        raise EdgewakeError(f"a model of texts erases single words, and {given[:40]!r} is none")
    return words[0]


def _tombstones_since(settings: Settings, starts: dict[Partition, int]) -> set[bytes | None]:
    with closing(OffsetReader(settings)) as reader:
        spans = {one: Span(starts[one], end) for one, end in reader.ends(starts).items()}
    return {one.key() for one in read_records(settings, spans) if one.value() is None}


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if not is_refusal(error.args[0]):
            raise
        log.warning("cannot tell which ids were found", cause=error.args[0].str())


def _wait_until_read(
    reader: OffsetReader, partitions: list[Partition], if_stopped: str, end: int = 0
) -> None:
    """Wait until the group has committed all that the partitions hold now, or up to `end`."""
    spans = reader.spans(partitions)
    ends = {one: end or span.end for one, span in spans.items()}
    log_at = time.monotonic() + LOG_EVERY
    while True:
        at = {(one.topic, one.partition): one.offset for one in reader.committed(partitions)}
        if not (left := sum(max(ends[one] - at.get(one, spans[one].start), 0) for one in ends)):
            return
        if time.monotonic() >= log_at:
            log_at += LOG_EVERY
            log.info("waiting for the workers to read", topic=partitions[0][0], records=left)
        if shutdown.wait(POLL_EVERY):
            raise EdgewakeError(f"interrupted: {if_stopped}")


@click.command()
@click.argument("file", type=NEW_FILE)
@with_settings(DeploymentSettings)
def erasures(settings: Settings, file: Path) -> None:
    """Write the list of erasures of --topic to FILE, for a backfill on another cluster."""
    admin = make_admin(settings)
    if (listed := read_list(settings)) is None:
        raise EdgewakeError(f"this login may not read {list_topic(settings)}")
    if not listed:  # an empty file for a mistyped topic would pass for proof
        describe_input(admin, settings.topic, "set `topic`")
    with click.open_file(file, "wb", atomic=True) as opened:
        opened.write(msgspec.json.Encoder().encode_lines(listed))
    click.echo(printable(f"Wrote {len(listed):,} erasures of {settings.topic} to {file}."))
