"""Turns a Kafka message into an event, whatever the input's format."""

from collections.abc import Callable, Collection

from confluent_kafka import Message

from edgewake.schemas.decoding import make_decoder
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.mapping import Mapper, flat_settings
from edgewake.schemas.settings import Settings

MessageDecoder = Callable[[Message], Event | None]

FLAT_HEADER = ("edgewake-event", b"flat")  # the record is mapped already, as those of `send` are


def open_decoder(settings: Settings) -> MessageDecoder:
    """Make the function that the loop calls for each message. Raises EdgewakeError.

    The function returns an event, or None for a filtered or null value. It raises BadRecord.
    For Avro it may also block for seconds on the registry, and raise RegistryUnavailable.
    """
    if settings.input_format == "avro":
        return _open_avro(settings)
    mapped, unmapped = _open_plain(settings), flat_settings(settings)
    if dict(unmapped) == dict(settings):
        return mapped
    flat = _open_plain(unmapped)

    def decode(message: Message) -> Event | None:
        return flat(message) if FLAT_HEADER in _headers(message) else mapped(message)

    return decode


def _open_plain(settings: Settings) -> MessageDecoder:
    decode = make_decoder(settings)
    return lambda message: decode(message.value(), message.timestamp()[1] / 1000)


def _open_avro(settings: Settings) -> MessageDecoder:
    try:
        from edgewake.worker.input.avro import AvroParser
    except ImportError as error:
        raise EdgewakeError(
            f"Avro needs edgewake's extra `avro` ({error}): pip install 'confluent-kafka[avro]'"
        ) from None
    mapper, parse = Mapper(settings), AvroParser(settings).parse

    def decode(message: Message) -> Event | None:
        if (value := message.value()) is None:
            return None
        return mapper.to_event(parse(value, _headers(message)), message.timestamp()[1] / 1000)

    return decode


def _headers(message: Message) -> Collection[object]:
    try:
        return message.headers() or ()
    except (UnicodeDecodeError, SystemError):  # a header's name that is not UTF-8
        return ()
