"""Logs in to Amazon MSK with IAM, by a signed token that librdkafka sends as OAUTHBEARER."""

import functools
import os
import re
from typing import Any

import structlog
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider
from botocore.exceptions import BotoCoreError
from botocore.session import Session

from edgewake.schemas.errors import EdgewakeError

log = structlog.get_logger()

REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


def login_properties(brokers: str) -> dict[str, Any]:
    """Return what stands for the mechanism AWS_MSK_IAM. Raises EdgewakeError."""
    sign = functools.partial(_sign, _region(brokers), _default_chain())
    return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": sign}


def _region(brokers: str) -> str:
    """The cluster's own region comes first, as a worker may run in another."""
    found = REGION_IN_HOST.search(brokers)
    if region := found[1] if found else os.environ.get("AWS_REGION"):
        return region
    raise EdgewakeError(f"{brokers} names no AWS region; set AWS_REGION to the cluster's")


class _Credentials(CredentialProvider):  # type: ignore[misc]
    """Found once, and renewed by botocore: the signer would search anew for every token."""

    def __init__(self, credentials: Any) -> None:
        self.load = credentials.get_frozen_credentials


@functools.cache
def _default_chain() -> _Credentials:
    try:
        credentials = Session().get_credentials()
    except BotoCoreError as error:
        raise EdgewakeError(f"cannot load AWS credentials: {error}") from None
    if credentials is None:
        raise EdgewakeError("found no AWS credentials; give the worker a role, or set AWS_PROFILE")
    return _Credentials(credentials)


def _sign(region: str, credentials: _Credentials, _config: str | None) -> tuple[str, float]:
    """Return a token and its expiry. librdkafka calls from its own thread, even while idle."""
    try:
        token, expiry_ms = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
            region, credentials
        )
    except Exception as error:  # the client tries again, but would drop the cause
        log.warning("cannot sign a token for MSK", cause=str(error))
        raise
    return token, expiry_ms / 1000
