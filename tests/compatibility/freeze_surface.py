"""Takes the public surface from the first release, and writes it to released_surface.txt."""

import subprocess
import tempfile
from pathlib import Path

from tests.compatibility.release import REPOSITORY, release_python, unpack_source
from tests.support.broker import Broker

RELEASED_SURFACE = Path(__file__).parent / "released_surface.txt"


def take_surface(python, brokers, source):
    """List the facts about the edgewake that `python` has installed, and the chart in `source`."""
    command = [python, "-m", "tests.compatibility.public_surface", brokers, source / "helm"]
    return subprocess.check_output(command, cwd=REPOSITORY, text=True)


def main():
    with (
        release_python(__doc__) as python,
        Broker() as broker,
        tempfile.TemporaryDirectory() as source,
    ):
        unpack_source(Path(source))
        RELEASED_SURFACE.write_text(take_surface(python, broker.address, Path(source)))


if __name__ == "__main__":
    main()
