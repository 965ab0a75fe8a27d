"""Reads the manifests of earlier releases. The model reads its own older records."""

from collections.abc import Callable
from typing import Any

from edgewake.schemas.errors import EdgewakeError

FORMAT = 3  # the one that this release writes

Fields = dict[str, Any]

# Each stored setting that the first release lacked. Given an older manifest's settings, its
# function returns the value that the release behaved by, which need not be today's default.
ADDED_SETTINGS: dict[str, Callable[[Fields], Any]] = {
    "dim": lambda stored: (
        {"default": 128, "paper": 40}[stored["preset"]] if stored["model"] == "edge" else None
    ),
    "stop_words": lambda _: [],
    "max_cells": lambda _: 500_000,  # those releases kept none, and an upgrade starts to
}

# For each older format, the function that turns its manifest's fields into the next format's.
MANIFEST_UPGRADES: dict[int, Callable[[Fields], Fields]] = {
    1: lambda fields: fields | {"private": [0], "shared": [0]},  # its records count as block 0
    2: lambda fields: fields | {"erasures_checked": (fields["replay"] or {}).get("finished", True)},
}


def upgrade_manifest(fields: Fields) -> Fields:
    """Return a stored manifest's fields, all but `format`, as this release would write them.

    Raises EdgewakeError for a later format, and LookupError or TypeError for a foreign record.
    """
    if (version := fields["format"]) > FORMAT:
        raise EdgewakeError(
            f"the state has format {version} and this release reads format {FORMAT}; "
            "run the release that wrote it, or a later one"
        )
    for older in range(version, FORMAT):
        fields = MANIFEST_UPGRADES[older](fields)
    stored = fields["settings"]
    added = {name: value(stored) for name, value in ADDED_SETTINGS.items() if name not in stored}
    return fields | {"settings": stored | added}
