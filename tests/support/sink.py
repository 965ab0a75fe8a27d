"""PostgreSQL with pgvector from conda-forge, and Kafka Connect with Debezium's sink from Maven."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tests.support.broker import QUICK_START, free_port
from tests.support.broker_hosts import KAFKA_VERSION
from tests.support.waiting import wait_until

ARTIFACTS = (
    ("org.apache.kafka", "connect-runtime", KAFKA_VERSION),
    ("io.debezium", "debezium-connector-jdbc", "3.3.1.Final"),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
)


class Postgres:
    def __init__(self, programs: Path, port: int) -> None:
        self.url = f"jdbc:postgresql://127.0.0.1:{port}/postgres"
        self._programs = programs
        self._login = ["-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]

    def is_ready(self) -> bool:
        return subprocess.call([self._programs / "pg_isready", "-q", *self._login]) == 0

    def query(self, sql: str) -> list[list[str]]:
        psql = [self._programs / "psql", "-qAtX", "-v", "ON_ERROR_STOP=1", *self._login]
        output = subprocess.check_output(psql, input=sql, text=True)
        return [line.split("|") for line in output.splitlines()]


@contextmanager
def postgres() -> Iterator[Postgres]:
    """Install and start a server. As it refuses to run as root, root runs it as nobody."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="edgewake-postgres-") as name:
        folder, port = Path(name), free_port()
        create = ["micromamba", "create", "-qy", "-p", folder / "env", "-c", "conda-forge"]
        subprocess.run([*create, "postgresql", "pgvector"], check=True)
        if user:
            shutil.chown(folder, user)
        programs = folder / "env" / "bin"
        initdb = [programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        subprocess.run(initdb, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with _running(serve, folder, user):
            database = Postgres(programs, port)
            wait_until(database.is_ready, "PostgreSQL")
            yield database


@contextmanager
def connect(folder: Path, brokers: str, connector: Mapping[str, str]) -> Iterator[None]:
    """Run one connector in a standalone Kafka Connect."""
    folder.mkdir()
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, artifact, version in ARTIFACTS
    )
    (folder / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>edgewake</groupId>"
        "<artifactId>test-sink</artifactId><version>1</version>"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
    subprocess.run(["mvn", "-q", "-B", "dependency:copy-dependencies"], cwd=folder, check=True)
    worker = {
        "bootstrap.servers": brokers,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "offset.storage.file.filename": "offsets",
        "plugin.discovery": "service_load",
    }
    files = {"worker.properties": worker, "sink.properties": connector}
    for name, properties in files.items():
        (folder / name).write_text("".join(f"{key}={text}\n" for key, text in properties.items()))
    java = ["java", *QUICK_START, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    main = ["-cp", "target/dependency/*", "org.apache.kafka.connect.cli.ConnectStandalone"]
    with _running([*java, *main, *files], folder):
        yield


@contextmanager
def _running(command: list, folder: Path, user: str | None = None) -> Iterator[None]:
    with subprocess.Popen(command, cwd=folder, user=user, stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()
