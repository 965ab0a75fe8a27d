"""Turns a Kafka message into an event, whatever the input's format."""

from collections.abc import Callable, Collection

from confluent_kafka import Message

from edgewake.schemas.decoding import make_decoder
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.mapping import Mapper, flat_settings
from edgewake.schemas.settings import Settings

Decode = Callable[[Message, float], Event | None]

FLAT_HEADER = ("edgewake-event", b"flat")  # the record is mapped already, as those of `send` are


class MessageDecoder:
    """Gives a message's event, or None for a filtered or null value. Raises BadRecord.

    For Avro it may also block for seconds on the registry, and raise RegistryUnavailable.
    `decode` does the same for a caller that has the message's timestamp in seconds.
    """

    def __init__(self, decode: Decode) -> None:
        self.decode = decode
        self.premapped = 0

    def __call__(self, message: Message) -> Event | None:
        return self.decode(message, message.timestamp()[1] / 1000)


def open_decoder(settings: Settings) -> MessageDecoder:
    """Raises EdgewakeError for a wrong setting."""
    if settings.input_format == "avro":
        return MessageDecoder(_open_avro(settings))
    mapped, unmapped = make_decoder(settings), flat_settings(settings)
    if dict(unmapped) == dict(settings):
        return MessageDecoder(lambda message, stamp: mapped(message.value(), stamp))
    flat = make_decoder(unmapped)

    def decode(message: Message, stamp: float) -> Event | None:
        if FLAT_HEADER not in _headers(message):
            return mapped(message.value(), stamp)
        decoder.premapped += 1
        return flat(message.value(), stamp)

    decoder = MessageDecoder(decode)
    return decoder


def _open_avro(settings: Settings) -> Decode:
    try:
        from edgewake.worker.input.avro import AvroParser
    except ImportError as error:
        raise EdgewakeError(
            f"Avro needs edgewake's extra `avro` ({error}): pip install 'confluent-kafka[avro]'"
        ) from None
    mapper, parse = Mapper(settings), AvroParser(settings).parse

    def decode(message: Message, stamp: float) -> Event | None:
        if (value := message.value()) is None:
            return None
        return mapper.to_event(parse(value, _headers(message)), stamp)

    return decode


def _headers(message: Message) -> Collection[object]:
    try:
        return message.headers() or ()
    except (UnicodeDecodeError, SystemError):  # a header's name that is not UTF-8
        return ()
