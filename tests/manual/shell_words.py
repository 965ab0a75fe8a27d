"""Has bash expand a block of shell into its commands, without running any of them."""

import subprocess
from collections.abc import Iterable

from tests.support.programs import need

RECORD = r"""
record() {
    if [ -n "${!EDGEWAKE_*}" ]; then echo "give settings as flags" >&2; return 1; fi
    if [ "${BASHPID-$$}" != $$ ]; then echo "use no pipe or subshell" >&2; return 1; fi
    printf '%s\0' "$@"
    printf '\036'
}
"""


def expand(script: str, programs: Iterable[str]) -> list[list[str]]:
    """Return the words of each command. Fails if the script names a program not in `programs`.

    Each program becomes a function that prints its words. The shell is restricted and has nothing
    on its PATH, so it can start no program and write no file.
    """
    functions = "".join(f'function {name} {{ record {name} "$@"; }}\n' for name in programs)
    done = subprocess.run(
        [need("bash"), "--restricted", "-euf", "-o", "pipefail", "-c", RECORD + functions + script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env={"PATH": "/dev/null"},
    )
    assert (done.returncode, done.stderr) == (0, ""), f"{done.stderr}in:\n{script}"
    return [command.split("\0")[:-1] for command in done.stdout.split("\036")[:-1]]
