"""Outside programs that tests need, such as helm and promtool, and their HTTP endpoints."""

import json
import shutil
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def need(program: str) -> str:
    """Return a program's path, or skip the test."""
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


def run(program: str, *arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    command = [need(program), *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)


def output(program: str, *arguments: object, stdin: str = "") -> str:
    """Run a program, insist that it succeeds, and return what it printed."""
    done = run(program, *arguments, stdin=stdin)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(command: Sequence[object], log: Path, **options: Any) -> Iterator[subprocess.Popen]:
    """Run a server until the block ends; then print its last lines, for a test that failed."""
    with log.open("w") as file:
        process = subprocess.Popen([*map(str, command)], stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(f"--- {log.name}", *log.read_text().splitlines()[-30:], sep="\n")


def fetch(url: str, timeout: float = 10) -> str | None:
    """Return the body, or None unless the server answers with success."""
    try:
        with _direct.open(url, timeout=timeout) as response:
            return response.read().decode()
    except OSError:
        return None


def request(url: str, body: object = None, token: str = "", **headers: str) -> tuple[int, Any]:
    """Return the status and the JSON answer. A `body` makes it a POST, and bytes go as they are."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    try:
        response = _direct.open(urllib.request.Request(url, data, headers), timeout=30)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, json.load(response)
