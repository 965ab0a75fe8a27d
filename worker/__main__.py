"""`python -m edgewake.worker` is the `edgewake` command."""

from edgewake.worker.cli import main

main()
