"""Writes the settings reference from the definition: `python -m docs.settings_reference`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from edgewake.schemas.settings import GROUPS, RESERVED_PROPERTIES, ServiceSettings
from edgewake.schemas.stored.manifest import FIXED_SETTINGS

INTRODUCTION = """\
# Settings

<!-- Generated: python -m docs.settings_reference > docs/settings.md -->

A setting can come from a TOML file (`--config FILE` or `EDGEWAKE_CONFIG`), an environment variable
or a flag. A flag overrides a variable, and a variable overrides the file. `state_dir` in the file
is the variable `EDGEWAKE_STATE_DIR` and the flag `--state-dir`. In a variable, write a list or a
table as JSON. In Python, settings are the keywords of `edgewake.schemas.settings.Settings`.
The [glossary](architecture.md#glossary) explains floor, gap, drift and shard.

```toml
name = "news"
brokers = "kafka:9093"
topic = "clicks"

[kafka]
"security.protocol" = "SASL_SSL"
```

A librdkafka property can also be given as `--kafka KEY=VALUE`, or as a variable such as
`EDGEWAKE_KAFKA__SASL_PASSWORD`. The worker refuses these properties, because its
[promises](architecture.md#promises) depend on their values:
{reserved}.

The settings marked *fixed* are stored with the state, and a worker that is given other values
stops. To change one, [backfill under a new name](serving.md#switching-to-a-new-model). The rest may
change at any restart.
"""


# What the manual adds to a setting's help: facts that change results, and where to read more.
NOTES = {
    "weights": "A weight counts [against the usual one](model.md#weights-and-floods).",
    "dim": "More makes [the dot product](model.md#the-vectors) less noisy.",
    "steps": "Default: 2, or 3 with `paper`.",
    "gap_steps": "Default: 1, or 7 with `paper` and for [a tensor](tensor.md#how-it-learns).",
    "max_nodes": "Past a cap, [the least recently used leave](lifetime.md#limits).",
    "publish_interval": "It [costs some ranking](performance.md#fewer-upserts).",
}


def render() -> str:
    reserved = ", ".join(f"`{name}`" for name in sorted(RESERVED_PROPERTIES))
    lines = [INTRODUCTION.format(reserved=reserved)]
    for group in (*GROUPS, ServiceSettings):
        lines += [f"## {group.__doc__}", "", "| setting | default | meaning |", "|---|---|---|"]
        lines += [_row(name, field) for name, field in group.model_fields.items()]
        lines.append("")
    return "\n".join(lines)


def _row(name: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    shown = json.dumps(str(default) if isinstance(default, Path) else default)
    meaning = (field.description or "").replace("|", "\\|")
    if get_origin(field.annotation) is Literal:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
    if name in NOTES:
        meaning += f" {NOTES[name]}"
    if name in (*FIXED_SETTINGS, "shards"):
        meaning += " *Fixed.*"
    return f"| `{name}` | {'' if default in (None, [], {}) else f'`{shown}`'} | {meaning} |"


if __name__ == "__main__":
    print(render(), end="")
