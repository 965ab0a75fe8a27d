"""The arguments that commands share: their files, and a flag for each of their settings."""

import functools
import os
import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
import structlog
import webencodings
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import EnvSettingsSource, SettingsError

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import IN_WORDS, Settings
from edgewake.worker.observability.logs import configure_logs

log = structlog.get_logger()

Command = Callable[..., None]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
EVENT_FILES = click.Path(allow_dash=True, path_type=Path)
FILES_HELP = (
    "FILE is CSV or other delimited text, JSON or Parquet, and may be compressed. Give any number "
    "of files, folders and patterns, or - for standard input."
)


def with_settings(*groups: type[BaseModel]) -> Callable[[Command], Command]:
    """Give a command `--config` and a flag for each setting in `groups`; pass it `settings`."""
    fields = {name: field for group in groups for name, field in group.model_fields.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in fields}
            given = {name: value for name, value in flags.items() if value not in (None, (), {})}
            settings = load_settings(config, given)
            configure_logs(settings)
            # Not an error: Kubernetes sets such variables for a service named edgewake.
            if unknown := _unknown_variables():
                log.warning("these variables name no setting", variables=unknown)
            command(settings=settings, **arguments)

        decorated: Command = wrapper
        for name, field in reversed(fields.items()):
            decorated = _flag(name, field)(decorated)
        return click.option(
            "--config",
            type=EXISTING_FILE,
            envvar="EDGEWAKE_CONFIG",
            help="A TOML file of settings. EDGEWAKE_* variables override it, and flags both.",
        )(decorated)

    return decorate


def load_settings(config: Path | None, flags: dict[str, Any]) -> Settings:
    """Read the file, then variables, then flags. Raises EdgewakeError for a wrong setting."""
    merged = _read_file(config) if config else {}
    try:
        for layer in (EnvSettingsSource(Settings)(), flags):
            for name, value in layer.items():
                merged[name] = _laid_over(merged.get(name), value)
        return Settings(**merged)
    except SettingsError as error:
        raise EdgewakeError(f"{error}: give lists and tables in variables as JSON") from None
    except ValidationError as error:
        raise EdgewakeError("; ".join(map(_explain, error.errors()))) from None


def _read_file(config: Path) -> dict[str, Any]:
    try:
        text = webencodings.decode(config.read_bytes(), "utf-8", "strict")[0]
    except UnicodeDecodeError:
        raise EdgewakeError(f"{config} is not UTF-8; save it as UTF-8") from None
    lines = re.split(r"\r\n?|\n", text)
    try:
        return tomllib.loads("\n".join(lines))
    except RecursionError:
        raise EdgewakeError(f"{config} is nested too deeply to be settings") from None
    except tomllib.TOMLDecodeError as error:
        # The line may hold a secret, so only the character at fault is named.
        at = re.search(r"line (\d+), column (\d+)\)$", str(error))
        fault = lines[int(at[1]) - 1][int(at[2]) - 1 :][:1] if at else ""
        name = unicodedata.name(fault, "") if fault and not fault.isalnum() else ""
        hint = f"; there it has the character {name.lower()}" if name else ""
        raise EdgewakeError(f"{config} is not valid TOML: {error}{hint}") from None


def _laid_over(below: object, above: object) -> object:
    """Tables add up. Later keys go last, so they also win over another spelling of themselves."""
    if isinstance(below, dict) and isinstance(above, dict):
        return {key: value for key, value in below.items() if key not in above} | above
    return above


def _unknown_variables() -> list[str]:
    known = {f"EDGEWAKE_{name.upper()}" for name in (*Settings.model_fields, "config")}
    ours = (name for name in os.environ if name.startswith("EDGEWAKE_"))
    return [name for name in ours if name.upper().partition("__")[0] not in known]


def _explain(problem: Any) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"there is no setting `{name}`"
    if problem["type"] == "string_pattern_mismatch":
        return f"setting `{name}`: {IN_WORDS[problem['ctx']['pattern']]}"
    message: str = problem["msg"].removeprefix("Value error, ")
    return f"setting `{name}`: {message}" if name else message


def _flag(name: str, field: FieldInfo) -> Callable[[Command], Command]:
    flag = name.replace("_", "-")
    kind = get_origin(field.annotation)
    text = (field.description or "").replace("`", "")
    if field.annotation in (bool, bool | None):
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)
    if kind is dict:
        return click.option(
            f"--{flag}", name, multiple=True, metavar="KEY=VALUE", callback=_pairs, help=text
        )
    if kind is list:
        return click.option(f"--{flag}", name, metavar="A,B,...", callback=_items, help=text)
    if field.default is not None:
        text += f"  [default: {field.default}]"
    metavar = "|".join(get_args(field.annotation)) if kind is Literal else "VALUE"
    return click.option(f"--{flag}", name, metavar=metavar, help=text)


def _pairs(_context: click.Context, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("give it as KEY=VALUE")
    return dict(pair.split("=", 1) for pair in given)


def _items(_context: click.Context, _option: object, given: str | None) -> list[str] | None:
    return None if given is None else [item.strip() for item in given.split(",")]
