"""Publishes vectors in a worker's place, so that a test of a reader knows the answers."""

import numpy as np

from edgewake.schemas.vectors import encode_vectors, layout_headers, output_topic, vector_key
from edgewake.worker.kafka.clients import make_producer

# As the default preset's: the first quarter says what a dst is like, and the last number is 1.
DST = {
    "tea": [1, 0, 0, 0, 0, 0, 1, 1],
    "coffee": [3, 1, 0, 0, 0, 0, 2, 1],
    "bike": [0, 1, 0, 0, 0, 0, 3, 1],
    "7": [-1, 0, 0, 0, 0, 0, 0, 1],
}
SRC = {"ann": [2, 0, 0, 0, 0, 0, 0, 0], "bob": [-2, 0, 0, 0, 0, 0, 2, 0]}
LAYOUT = layout_headers({"embedding": 2, "signs": 4, "trends": 1, "offset": 1})


class Publisher:
    def __init__(self, deployment, config=(), src=SRC, dst=DST):
        self.settings = deployment.settings
        self._plain = make_producer(self.settings)
        self._producer = make_producer(self.settings, {"transactional.id": deployment.name})
        for topic in deployment.topics.outputs:
            deployment.create_topic(topic, 2, {"cleanup.policy": "compact", **dict(config)})
            self._producer.list_topics(topic, 30)
        self._producer.init_transactions(30)
        self.commit(src=src, dst=dst)

    def begin(self, ts=0.0, seen=None, **roles):
        """Publish each role's vectors, and a tombstone for None."""
        self._producer.begin_transaction()
        for role, vectors in roles.items():
            for node, row in vectors.items():
                arguments = (self.settings.output_format, role, [node], np.float32([row]), [ts])
                value = row and encode_vectors(*arguments, {"seen": [seen]} if seen else {})[0]
                topic = output_topic(self.settings, role)
                self._producer.produce(topic, value, vector_key(role, node), headers=LAYOUT)
        self._producer.flush()
        return self._producer

    def commit(self, **arguments):
        self.begin(**arguments).commit_transaction(30)

    def send(self, records, partition=0):
        """Produce keys and values as they are, outside any transaction."""
        topic, errors = output_topic(self.settings, "dst"), []
        for key, value in records:
            self._plain.produce(topic, value, key, partition, lambda error, _: errors.append(error))
        assert self._plain.flush(30) == 0
        assert not any(errors)

    def record(self, node, row):
        """Return the key and the value of a dst."""
        arguments = (self.settings.output_format, "dst", [node], np.float32([row]), [0.0])
        return vector_key("dst", node), encode_vectors(*arguments)[0]


def ids(ranking):
    return [node for node, _ in ranking]
