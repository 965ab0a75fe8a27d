"""One `edgewake` command as a process of its own, with its output kept in files."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.waiting import PATIENCE, wait_until


class Process:
    """Runs `python -m edgewake.worker ARGUMENTS` in `folder`, with extra variables `env`."""

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        python: Path | str = sys.executable,
    ) -> None:
        self.folder, self._python = folder, python
        self.ended_on_purpose = False
        folder.mkdir(parents=True)
        (folder / "stdout").touch()
        (folder / "stderr").touch()
        self._child = self._launch(arguments, env)
        self.pid = self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def last_line(self) -> str:
        return self.stderr.splitlines()[-1]

    def logs(self, event: str = "") -> list[dict]:
        """The JSON log lines so far whose event starts with `event`."""
        lines = self.stderr.split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"].startswith(event)]

    def wait_for_log(self, event: str, count: int = 1) -> dict:
        """Return the `count`th such line. Fails at once if the process ends without it."""

        def logged() -> list[dict]:
            ended = self.returncode is not None
            found = self.logs(event)[count - 1 :]
            assert found or not ended, f"ended before logging {event!r}:\n{self.stderr}"
            return found

        return wait_until(logged, f"{self.folder.name} to log {event!r}")[0]

    def wait(self, patience: float = PATIENCE) -> int:
        """Wait for the process to end by itself, and return its exit code."""
        self.ended_on_purpose = True
        wait_until(lambda: self.returncode is not None, f"{self.folder.name} to end", patience)
        return self.returncode

    def stop(self) -> None:
        """Send SIGTERM, and insist on exit code 0."""
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.stderr

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def wake(self) -> None:
        self.signal(signal.SIGCONT)

    def signal(self, number: int) -> None:
        if self.returncode is None:
            os.kill(self.pid, number)

    def _launch(self, arguments: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen:
        with (self.folder / "stdout").open("a") as out, (self.folder / "stderr").open("a") as err:
            return subprocess.Popen(
                [self._python, "-m", "edgewake.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=self.folder,
                env={**os.environ, **env},
            )
