"""Imported once by the process that workers are forked from, so that they start at once."""

import importlib

from edgewake.schemas.settings import Settings
from edgewake.worker.models.factory import compile_kernels

for command in ("run", "replay"):
    importlib.import_module(f"edgewake.worker.cli.commands.{command}")
compile_kernels(Settings())
