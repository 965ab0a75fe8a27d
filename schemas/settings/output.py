"""Settings of the published vectors."""

from typing import Literal

from pydantic import BaseModel, Field

from edgewake.schemas.settings.patterns import TOPIC_NAME


class OutputSettings(BaseModel):
    """Output"""

    output_topic: str | None = Field(
        None, pattern=TOPIC_NAME, description="The topic for vectors. Default: `NAME-vectors`."
    )
    output_format: Literal["msgpack", "json", "connect"] = Field(
        "msgpack", description="How vectors are encoded; `connect` is Kafka Connect's envelope."
    )
    topic_per_role: bool = Field(
        False, description="Publish each role to its own topic, such as `NAME-vectors-dst`."
    )
