"""The `edgewake` command."""

import importlib
import sys

import click
from confluent_kafka import KafkaException

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.observability.logs import redact

COMMANDS = (
    *("demo", "run", "serve", "replay", "send", "evaluate", "check", "inspect", "recommend"),
    *("export", "backup", "restore", "erase", "erasures", "delete"),
)
SHARED_MODULES = {
    "backfill": ("replay", "restore"),
    "erase": ("erase", "erasures"),
    "state": ("inspect", "backup"),
    "vectors": ("recommend", "export"),
}


class _Commands(click.Group):
    """Imports only the command that runs: the function NAME, in `NAME.py` or a shared module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = next((one for one, has in SHARED_MODULES.items() if cmd_name in has), cmd_name)
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"max_content_width": 100})
@click.version_option(package_name="edgewake")
def edgewake() -> None:
    """Keep embeddings fresh from a Kafka topic of events."""


def main() -> None:
    """Run a command, and turn any failure that a user can act on into one line."""
    try:
        edgewake(prog_name="edgewake")
    except (KafkaException, EdgewakeError, OSError) as error:
        cause = f"Kafka: {error.args[0].str()}" if isinstance(error, KafkaException) else str(error)
        sys.exit(f"Error: {' '.join(redact(cause).splitlines())}")
