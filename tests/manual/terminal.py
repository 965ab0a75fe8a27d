"""Runs one page's commands in order, on the tests' broker and on small synthetic files."""

import argparse
import json
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgewake.worker.tools.cli import edgewake
from tests.manual.dry_runs import DRY_RUNS, parse
from tests.manual.shell_words import expand
from tests.support.broker import free_port
from tests.support.faulty import NO_EVICTION, FaultyDeployment
from tests.support.programs import fetch, output

CLICKS = 2_500  # past the largest offset that the manual names
# Any of these could name a host. `--brokers` is safe, as the tests' own replaces it.
NETWORK_SETTINGS = ("config", "http", "kafka", "registry_url")


def write_samples(folder: Path) -> None:
    """Write the files that the manual names, with the ids that it names."""
    pick = random.Random(0).choice
    clicks = [
        f"u{pick(range(40))},a{pick(range(30))},{pick(['north', 'south'])},{1_700_000_000 + n}"
        for n in range(CLICKS)
    ]
    (folder / "clicks.csv").write_text("\n".join(["src,dst,region,ts", *clicks]))
    products = [f"a{n},Product {n},{('shoes', 'socks')[n % 2]},{n % 9}" for n in range(30)]
    (folder / "products.csv").write_text("\n".join(["id,name,category,stock", *products]))
    (folder / "sold-out.csv").write_text("id,stock\na4,0\n")
    reviews = [
        f"{pick(['this', 'the'])} {pick(['film', 'story'])} was {pick(['good', 'long', 'dull'])}"
        for _ in range(200)
    ]
    (folder / "reviews.txt").write_text("\n".join(reviews))


class Terminal:
    """Works in the current folder. Each topic and name gets a prefix, as the broker is shared."""

    def __init__(self, deployment: FaultyDeployment) -> None:
        self._deployment = deployment
        self._programs = DRY_RUNS | {"edgewake": self._edgewake, "kafka-topics.sh": self._topics}
        self._programs["curl"] = self._curl
        self._runs, self._service, self.services = {}, None, ExitStack()
        write_samples(Path.cwd())

    def run(self, script: str) -> None:
        commands = expand(script, self._programs)
        assert commands, "the block holds no command"
        for program, *words in commands:
            print("$", program, *words)
            self._programs[program](words)

    def _own(self, name: str) -> str:
        return f"{self._deployment.name}-{name}"

    def _edgewake(self, words: list[str]) -> None:
        given = parse(edgewake, words).params
        assert not any(map(given.get, NETWORK_SETTINGS)), "an example must name no host"
        values = (value if isinstance(value, tuple) else [value] for value in given.values())
        files = {one for value in values for one in value if isinstance(one, Path)}
        words = [str(Path(word).absolute()) if Path(word) in files else word for word in words]
        names = {
            "name": self._own(given.get("name") or "edgewake"),
            "topic": self._own(given.get("topic") or "events"),
        }
        own = names | {"brokers": self._deployment.settings.brokers}
        if given.get("output_topic"):
            own["output_topic"] = self._own(given["output_topic"])
        for setting, value in own.items():
            if given.get(setting):  # of two flags, the later wins
                words += [f"--{setting.replace('_', '-')}", value]

        if given.get("topic") == "clicks" and words[0] != "send":
            self._fill_clicks()
        if words[0] == "run":
            self._runs[names["name"]] = words, names
            with self._running(words, names):
                pass
        elif words[0] == "erase":
            with self._running(*self._runs[names["name"]]):
                self._deployment.command(*words, **names)
        elif words[0] == "serve":  # it and the worker run until `services` is closed
            self.services.enter_context(self._running(*self._runs[names["name"]]))
            service = self._deployment.spawn(*words, **names, http="127.0.0.1:0")
            self.services.callback(service.stop)
            service.wait_for_log("ready")
            self._service = service.wait_for_log("listening")["url"]
        elif words[0] == "demo":  # on its built-in broker
            self._deployment.command(*words, brokers=None)
        else:
            self._deployment.command(*words, **names)

    def _curl(self, words: list[str]) -> None:
        """Ask the page's service, in place of the default address. It must have an answer."""
        [url] = (word for word in words if word.startswith("localhost:8080/"))
        assert not any("://" in word for word in words), "an example must name no other host"
        words = [url.replace("localhost:8080/", self._service) if w == url else w for w in words]
        assert json.loads(output("curl", "--fail-with-body", "--noproxy", "*", *words))["items"]

    def _fill_clicks(self) -> None:
        """A page may take it that the topic `clicks` exists."""
        if not self._deployment.spans(self._own("clicks")):
            self._edgewake(["send", "clicks.csv", "--topic", "clicks"])

    @contextmanager
    def _running(self, words: list[str], names: dict[str, str]) -> Iterator[None]:
        """Keep a worker running, from when it has caught up."""
        brokers, http = self._deployment.settings.brokers, f"127.0.0.1:{free_port()}"
        with FaultyDeployment(brokers, self._deployment.folder, kafka=NO_EVICTION, **names) as one:
            worker = one.spawn(*words, http=http)
            one.wait_until(lambda: fetch(f"http://{http}/ready"), "the worker to be ready")
            one.wait_until_caught_up()
            yield
            worker.stop()

    def _topics(self, words: list[str]) -> None:
        """Kafka's scripts are not among the tests' jars, so the admin client does the same."""
        parser = argparse.ArgumentParser("kafka-topics.sh", allow_abbrev=False)
        parser.add_argument("--bootstrap-server", required=True)
        parser.add_argument("--create", action="store_true", required=True)
        parser.add_argument("--topic", required=True)
        parser.add_argument("--partitions", type=int, required=True)
        parser.add_argument("--config", action="append", default=[])
        given = parser.parse_args(words)
        config = dict(pair.split("=", 1) for pair in given.config)
        self._deployment.create_topic(self._own(given.topic), given.partitions, config)
