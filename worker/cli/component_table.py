"""Prints a tensor's components."""

from collections.abc import Sequence

from edgewake.worker.cli.printing import print_table
from edgewake.worker.output.components import Component


def print_components(components: Sequence[Component]) -> None:
    rows = [
        (index, f"{strength:.2e}", *(", ".join(ids) for ids in top.values()))
        for index, strength, top in components
    ]
    header = ("component", "strength", *components[0].top)
    print_table("Each component's top entries", header, rows)
