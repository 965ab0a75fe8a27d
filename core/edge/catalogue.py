"""The titles and availability of dst, which are published and not learned.

They are kept by id and outlive the node, so that a click cannot bring back what is sold out.
"""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

import msgspec
import numpy as np

from edgewake.core.edge.graph.nodes import homes_of
from edgewake.core.native.byte_strings import encode
from edgewake.core.records import RecordColumns
from edgewake.schemas.events import EdgeEvent

KEY_MARK = b"i"
MOST_RECORD_BYTES = 1400

Listing = tuple[
    str | None, bool | None
]  # a title and whether it is available, where either is known
UNLISTED: Listing = (None, None)

_decode = msgspec.msgpack.Decoder(Listing).decode


class Catalogue:
    """Past `most` listings, the one that was longest unchanged leaves."""

    def __init__(self, most: int) -> None:
        self.listings: OrderedDict[str, Listing] = OrderedDict()
        self.unsaved: dict[str, None] = {}
        self._most = most

    def apply(self, events: Iterable[EdgeEvent]) -> list[str]:
        """Take `tag` and `erase` events. Return the dst whose listings they changed."""
        changed, listings = [], self.listings
        for event in events:
            old = new = listings.get(event.dst, UNLISTED)
            if event.op == "erase":
                new = UNLISTED
            elif event.op == "tag":
                new = event.title or old[0], old[1] if event.available is None else event.available
            if new != old:
                changed.append(event.dst)
                listings.pop(event.dst, None)
                if new != UNLISTED:
                    listings[event.dst] = new
                if len(listings) > self._most:
                    changed.append(listings.popitem(last=False)[0])
        return changed

    def load(self, records: RecordColumns) -> RecordColumns:
        """Take the records that are listings, and return the others."""
        if not len(own := records.keys.starting(KEY_MARK)):
            return records
        for key, value in zip(*records.take(own).to_lists()[1:], strict=True):
            self.listings[key[1:].decode()] = _decode(value or b"")
        return records.take(np.delete(np.arange(len(records.shards)), own))

    def save(self, count: int, shards: int) -> list[RecordColumns]:
        """Return up to `count` of the `unsaved` records."""
        ids = list(islice(self.unsaved, count))
        for id in ids:
            del self.unsaved[id]
        return self.records(ids, shards)

    def records(self, ids: list[str], shards: int) -> list[RecordColumns]:
        homes = homes_of(encode(ids), shards)
        values = (one and msgspec.msgpack.encode(one) for one in map(self.listings.get, ids))
        keys = (KEY_MARK + id.encode() for id in ids)
        return RecordColumns.of_rows(list(zip(homes.tolist(), keys, values, strict=True)))
