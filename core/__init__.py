"""The learning: numpy and numba, with no clock, no Kafka, and no file but a snapshot."""

from edgewake.core.edge.edge_model import EdgeModel
from edgewake.core.edge.edge_state import EdgeLedger
from edgewake.core.protocol import Ownership
from edgewake.core.tensor.tensor_model import TensorModel
from edgewake.core.tensor.tensor_state import TensorLedger

__all__ = ["EdgeLedger", "EdgeModel", "Ownership", "TensorLedger", "TensorModel"]
