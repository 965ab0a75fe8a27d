"""Finds and removes what a stopped deployment has: its group, its topics and a state folder."""

import shutil
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import recorded_settings
from edgewake.worker.kafka.groups import count_members, delete_group
from edgewake.worker.kafka.topics import Topics, delete_topics, describe
from edgewake.worker.state.disk import StateFolder
from edgewake.worker.state.latest_manifests import read_manifests


class Remains(NamedTuple):
    """What exists of a deployment. The last topic has the manifests, which name the others."""

    group: str | None
    topics: list[str]
    folder: Path | None


def find_remains(settings: Settings, admin: AdminClient) -> Remains:
    """Go by exact names. Raises EdgewakeError if a worker is a member of the group."""
    name, topics = settings.name, Topics.of(settings)
    if members := count_members(settings):
        raise EdgewakeError(
            f"{name} has {members} running worker{'s' * (members > 1)}; stop them first. One that "
            "was killed, or has an `instance_id`, counts until its session of 30 s has run out"
        )
    if shared := describe(admin, [topics.shared]).get(topics.shared):
        manifests = read_manifests(settings, len(shared.partitions))
        if manifests:
            topics = Topics.of(recorded_settings(manifests[min(manifests)], settings))
    own = (*topics.outputs, topics.dead_letters, *topics.sharded)
    found, folder = describe(admin, own), settings.state_dir / name
    return Remains(
        None if members is None else name,
        [topic for topic in own if topic in found],
        folder if (folder / "worker-id").is_file() else None,
    )


def remove(settings: Settings, admin: AdminClient, remains: Remains) -> None:
    """The group goes first, as Kafka refuses that if a worker has joined since."""
    if remains.folder:
        StateFolder(remains.folder).close()  # a worker that is starting holds its lock
    if remains.group:
        delete_group(settings)
    for topic in remains.topics:
        delete_topics(admin, [topic])
    if remains.folder:
        with closing(StateFolder(remains.folder)):
            shutil.rmtree(remains.folder)
