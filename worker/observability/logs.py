"""Logs: structlog on stderr, with secrets struck out."""

import logging
import re
import sys

import structlog
from pydantic import SecretStr
from structlog.typing import EventDict, Processor

from edgewake.schemas.settings import Settings

SECRET_PROPERTY = re.compile(r"password|secret|passphrase|jaas|\.pem$|oauthbearer\.config")

_secrets: set[str] = set()


def configure_logs(settings: Settings) -> None:
    """Send this process's logs to stderr, in the format that the settings name."""
    secrets = [value for _, value in settings if isinstance(value, SecretStr)]
    secrets += [value for key, value in settings.kafka.items() if SECRET_PROPERTY.search(key)]
    _secrets.update(filter(None, (secret.get_secret_value() for secret in secrets)))
    render: Processor = (
        structlog.processors.JSONRenderer()
        if settings.log_format == "json"
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False)
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _redact_fields,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        # Looked up for each line, as a progress bar swaps sys.stderr while it is shown.
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


def redact(text: str) -> str:
    """Strike out every configured secret, which a library's message may quote."""
    for secret in _secrets:
        text = text.replace(secret, "[redacted]")
    return text


def _redact_fields(_logger: object, _level: str, event: EventDict) -> EventDict:
    return {key: redact(value) if isinstance(value, str) else value for key, value in event.items()}
