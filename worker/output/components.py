"""Finds what each component of a tensor is about, from the published vectors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgewake.core.tensor.words import TEXT_MODES
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.output.published import read_published
from edgewake.worker.output.vector_index import Table

TOP = 4
FAINT = 0.1  # of a mode's top entry; smaller entries say little of the component


class Component(NamedTuple):
    """A place in the vectors. `strength` is its norm, negative if it lowers its top tuple."""

    component: int
    strength: float
    top: dict[str, list[str]]


def read_components(settings: Settings) -> list[Component]:
    """Describe what a deployment has published. Blocks on Kafka; raises EdgewakeError."""
    if settings.model != "tensor":
        raise EdgewakeError(f"only a tensor has components, and {settings.name} learns edges")
    return find_components(read_published(settings), settings.modes)


def find_components(tables: Mapping[str, Table], modes: Sequence[str]) -> list[Component]:
    """Describe each component, strongest first. With no `modes`, the tensor is one of texts."""
    by_mode = {mode: tables[mode] for mode in modes or TEXT_MODES}
    rank = next(iter(by_mode.values())).rows.shape[1]
    components = [_describe(by_mode, index) for index in range(rank)]
    return sorted(components, key=lambda component: -abs(component.strength))


def _describe(tables: Mapping[str, Table], index: int) -> Component:
    strength, top = 1.0, {}
    for mode, table in tables.items():
        column = table.rows[:, index].astype(np.float64)
        sign = np.sign(column[np.abs(column).argmax()])  # signs can move between modes in pairs
        column *= sign
        best = np.argsort(-column, kind="stable")[:TOP]
        top[mode] = [table.ids[at] for at in best if column[at] > FAINT * column[best[0]]]
        strength *= float(sign * np.linalg.norm(column))
    return Component(index, strength, top)
