import pytest

from edgewake.core import EdgeModel
from tests.core.edge.edge_streams import clubs


@pytest.fixture
def model():
    """A model that has learned the clubs."""
    model = EdgeModel()
    model.learn(*clubs(4000)[:3])
    return model
