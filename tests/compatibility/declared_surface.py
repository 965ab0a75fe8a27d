"""Lists what edgewake declares in Python, on its command line and in its chart, a fact a line.

Adding something only adds lines. As a new required parameter breaks callers, each `requires` line
names them all, and so changes.
"""

import inspect
import json
import os
from unittest import mock

import click
import yaml
from pydantic_settings import EnvSettingsSource

from edgewake import core
from edgewake.core.ledger import Ownership
from edgewake.schemas import settings
from edgewake.worker.cli import edgewake


def python_names():
    for module in (core, settings):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield f"python {path}"
            if inspect.isclass(value):
                yield from _members(path, value)
            elif isinstance(value, tuple):
                yield from (f"python {path} holds {each.__name__}" for each in value)
    yield from _parameters("edgewake.core.ledger.Ownership", Ownership)
    for kind in (core.EdgeLedger, core.TensorLedger):
        state = kind(Ownership(), drift=0.05)
        yield f"python edgewake.core.{kind.__name__}.model is {type(state.model).__name__}"
    yield f"python edgewake.core.TensorModel.modes defaults to {core.TensorModel().modes}"


def _members(path, kind):
    yield from (f"python {path} has field {name}" for name in getattr(kind, "model_fields", ()))
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        ours = inspect.isfunction(function) and function.__module__.startswith("edgewake")
        if ours and (name == "__init__" or not name.startswith("_")):
            yield f"python {path}.{name} is a {type(member).__name__}"
            if not isinstance(member, property):
                yield from _parameters(f"{path}.{name}", function)


def _parameters(path, function):
    required = []
    parameters = inspect.signature(function).parameters.values()
    for place, one in enumerate(each for each in parameters if each.name not in ("self", "cls")):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"python {path} takes {one.kind.description} arguments"
            continue
        if one.kind != one.KEYWORD_ONLY:
            yield f"python {path} takes {one.name} at position {place}"
        if one.kind != one.POSITIONAL_ONLY:
            yield f"python {path} takes {one.name} by keyword"
        if one.default is one.empty:
            required.append(one.name)
        else:
            yield f"python {path} defaults {one.name} to {one.default!r}"
    yield f"python {path} requires {required}"


def commands():
    context = click.Context(edgewake)
    yield from _flags("edgewake", edgewake)
    for name in edgewake.list_commands(context):
        yield from _flags(name, edgewake.get_command(context, name))


def _flags(name, command):
    """The defaults of the flags that give settings are listed with the settings."""
    parameters = [parameter.to_info_dict() for parameter in command.params]
    arguments = [one for one in parameters if one["param_type_name"] == "argument"]
    yield f"command {name} requires {[one['opts'][0] for one in parameters if one['required']]}"
    for place, one in enumerate(arguments):
        yield f"command {name} takes argument {place} as {one['type']['param_type']}"
    for one in (each for each in parameters if each not in arguments):
        form = "alone" if one["is_flag"] else "with values" if one["multiple"] else "with a value"
        for flag in one["opts"] + one["secondary_opts"]:
            yield f"command {name} takes {flag} {form}"
        if one["default"]:
            yield f"command {name} defaults {one['opts'][0]} to {one['default']!r}"
        if one["envvar"]:
            yield f"command {name} reads {one['opts'][0]} from {one['envvar']}"


def setting_fields():
    schemas = settings.Settings.model_json_schema()["properties"]
    for name, default in settings.Settings().model_dump(mode="json").items():
        yield f"setting {name} defaults to {json.dumps(default)}"
        for schema in schemas[name].get("anyOf", [schemas[name]]):
            for accepted in (
                map(json.dumps, schema["enum"]) if "enum" in schema else [schema["type"]]
            ):
                yield f"setting {name} accepts {accepted}"
        for variable in (f"EDGEWAKE_{name.upper()}", f"EDGEWAKE_{name.upper()}__KEY"):
            with mock.patch.dict(os.environ, {variable: json.dumps(default)}, clear=True):
                is_table_or_plain = isinstance(default, dict) or "__" not in variable
                if is_table_or_plain and name in EnvSettingsSource(settings.Settings)():
                    yield f"setting {name} is read from {variable}"


def chart_values(chart):
    yield from _chart_keys("", json.loads((chart / "values.schema.json").read_text()))
    yield from _chart_defaults("", yaml.safe_load((chart / "values.yaml").read_text()))


def _chart_keys(path, schema):
    for name, inner in schema.get("properties", {}).items():
        yield f"chart {path}{name} is a value"
        yield from _chart_keys(f"{path}{name}.", inner)
    for part in ("items", "additionalProperties"):
        if isinstance(schema.get(part), dict):
            yield from _chart_keys(f"{path}*.", schema[part])


def _chart_defaults(path, values):
    for name, value in values.items():
        if value and isinstance(value, dict):
            yield from _chart_defaults(f"{path}{name}.", value)
        else:
            yield f"chart {path}{name} defaults to {json.dumps(value)}"
