"""The first release, installed, for the scripts and tests that run it."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

COMMIT = "1bbdd0f"
REPOSITORY = Path(__file__).parents[2]


def unpack_source(folder: Path) -> None:
    source = subprocess.check_output(["git", "archive", COMMIT], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)


@contextlib.contextmanager
def release_python(description: str) -> Iterator[Path]:
    """Yield the Python of the environment named on the command line, or of one built for now."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("venv", nargs="?", type=Path, help=f"where commit {COMMIT} is installed")
    venv = parser.parse_args().venv
    if venv and not (venv / "bin/edgewake").exists():
        parser.error(f"edgewake is not installed in {venv}")
    with installed_release(venv) as python:
        yield python


@contextlib.contextmanager
def installed_release(venv: Path | None) -> Iterator[Path]:
    """Yield the Python of that environment, or of one built for now."""
    if venv:
        yield venv.absolute() / "bin/python"
        return
    with tempfile.TemporaryDirectory() as folder:
        unpack_source(Path(folder))
        python = Path(folder) / ".venv/bin/python"
        subprocess.run([sys.executable, "-m", "venv", ".venv"], cwd=folder, check=True)
        install = ["-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", ".[dev]"]
        subprocess.run([python, *install], cwd=folder, check=True)
        yield python
