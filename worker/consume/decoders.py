"""Turns a Kafka message into its events, whatever the input's format."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from confluent_kafka import Message

from edgewake.schemas.decoding import CODECS, make_cell_parser, make_decoder, make_parser
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import Decoded
from edgewake.schemas.mapping import Mapper, flat_settings
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote
from edgewake.worker.consume.dead_letters import Headers, headers_of

Decode = Callable[[Message, float], Decoded | None]
Outcome = Decoded | BadRecord | None
Parse = Callable[[bytes, Headers], object]

FLAT_HEADER = ("edgewake-event", b"flat")  # the record is mapped already, as those of `send` are

# The formats of a Schema Registry. Each is one of our extras, and needs one of confluent-kafka's.
_REGISTERED = {"avro": "avro", "json-schema": "json", "protobuf": "protobuf"}


class MessageDecoder:
    """Gives a message's event or events, or None for a filtered or null value. Raises BadRecord.

    With a Schema Registry it may also block for seconds, and raise RegistryUnavailable.
    `decode` does the same for a caller that has the message's timestamp in seconds.
    `premapped` counts the records that bypass the mapping. Making one raises EdgewakeError for a
    wrong setting.
    """

    def __init__(self, settings: Settings) -> None:
        mapper, unmapped = Mapper(settings), flat_settings(settings)
        self.premapped = 0
        self._to_decoded = mapper.compile()
        self._parse = _open_parser(settings, mapper, "value")
        self._metadata = {
            name: _open_metadata(settings, mapper, where.setting, *call)
            for where in mapper.expressions()
            for name, call in where.metadata.items()
        }
        self.decode: Decode = self._decode_any
        if settings.input_format in CODECS:
            self._flat = flat = make_decoder(unmapped)
            self._mapped = None if self._metadata else make_decoder(settings)
            self.decode = self._decode_plain
            if dict(unmapped) == dict(settings):
                self.decode = lambda message, stamp: flat(message.value(), stamp)

    def __call__(self, message: Message) -> Decoded | None:
        return self.decode(message, message.timestamp()[1] / 1000)

    def outcome(self, message: Message) -> Outcome:
        """Likewise, but return a BadRecord in place of raising it."""
        try:
            return self(message)
        except BadRecord as verdict:
            return verdict

    def _decode_plain(self, message: Message, stamp: float) -> Decoded | None:
        if FLAT_HEADER in headers_of(message):
            self.premapped += 1
            return self._flat(message.value(), stamp)
        if self._mapped:
            return self._mapped(message.value(), stamp)
        return self._decode_any(message, stamp)

    def _decode_any(self, message: Message, stamp: float) -> Decoded | None:
        return None if message.value() is None else self._to_decoded(self.record(message), stamp)

    def record(self, message: Message) -> object:
        """Parse the value, and add what the settings read of the key and the headers."""
        headers = headers_of(message)
        record = self._parse(message.value() or b"", headers)
        if self._metadata:
            found = {name: find(message, headers) for name, find in self._metadata.items()}
            for item in record if isinstance(record, list) else [record]:
                if isinstance(item, dict):
                    item.update(found)
        return record


def _open_parser(settings: Settings, mapper: Mapper, part: str) -> Parse:
    form = settings.input_format
    if form not in _REGISTERED:
        parse = make_parser(form, mapper) if form in CODECS else make_cell_parser(settings, mapper)
        return lambda data, _: parse(data)
    try:
        import_module(f"confluent_kafka.schema_registry.{form.replace('-', '_')}")
        from edgewake.worker.consume.registry import PARSERS
    except ImportError as error:
        raise EdgewakeError(
            f"{form} needs edgewake's extra `{form}` ({error}): "
            f"pip install 'confluent-kafka[{_REGISTERED[form]}]'"
        ) from None
    return PARSERS[form](settings, part).parse


def _open_metadata(
    settings: Settings, mapper: Mapper, setting: str, function: str, name: str
) -> Callable[[Message, Headers], Any]:
    """Make the function that gives `key()`, `decoded_key()` or `header(name)`."""
    if function == "header":
        return lambda _, headers: _as_text(dict(headers).get(name), f"the header {name}", setting)
    if function == "key":
        return lambda message, _: _as_text(message.key(), "the key", setting)
    parse = _open_parser(settings, mapper, "key")

    def decoded_key(message: Message, headers: Headers) -> object:
        try:
            return None if (key := message.key()) is None else parse(key, headers)
        except BadRecord as bad:
            raise BadRecord(bad.reason.replace("the value", "the key", 1), setting) from None

    return decoded_key


def _as_text(data: str | bytes | None, what: str, setting: str) -> str | None:
    """Refuse control codes too, as a binary number or a schema's id may pass for UTF-8."""
    if not isinstance(data, bytes):
        return data
    try:
        if min(data, default=32) >= 32:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise BadRecord(f"{what} is not text: {quote(data)}", setting)
