"""A worker's model and a reader of its output, with real records and no Kafka between them."""

from confluent_kafka import Message

from edgewake.core.protocol import Ownership
from edgewake.schemas.settings import Settings
from edgewake.worker.model import make_model
from edgewake.worker.publish.vectors import vector_records
from edgewake.worker.serving.copy import VectorCopy
from edgewake.worker.serving.shelves import Shelves


class MemoryOutput:
    def __init__(self, lists=True, **settings):
        self.settings = Settings(**settings)
        self.model = make_model(self.settings, Ownership(), lists)
        self.model.finish_load()
        self.copy = VectorCopy(self.settings.output_format, keeps_signs=False)
        self.shelves = Shelves(lambda: self.copy)

    def read(self, vectors):
        _, keys, values, headers = vector_records(self.settings, vectors)
        pairs = zip(keys, values, strict=True)
        self.copy.apply(Message(key=key, value=value, headers=headers) for key, value in pairs)

    def learn(self, events):
        """Apply events, and read one commit."""
        self.model.apply(events)
        for vectors in self.model.publish().vectors:
            self.read(vectors)

    def settle(self):
        while self.model.unsettled():
            self.learn([])
