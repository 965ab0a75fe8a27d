"""Prints the public surface of the edgewake that this Python has installed, a fact a line.

Arguments: the address of a broker, and the chart's folder.
"""

import sys
import tempfile
from pathlib import Path

from tests.compatibility.declared_surface import (
    chart_values,
    commands,
    python_names,
    setting_fields,
)
from tests.compatibility.observed_surface import Observation

if __name__ == "__main__":
    brokers, chart = sys.argv[1:]
    facts = {*python_names(), *commands(), *setting_fields(), *chart_values(Path(chart))}
    with tempfile.TemporaryDirectory() as folder:
        facts.update(Observation(brokers, Path(folder)).facts())
    print(*sorted(facts), sep="\n")
