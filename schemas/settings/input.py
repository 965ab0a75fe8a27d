"""Settings that map a record to an event."""

from typing import Literal

from pydantic import BaseModel, Field


class InputSettings(BaseModel):
    """Input"""

    input_format: Literal["json", "msgpack", "avro"] = Field(
        "json", description="How the values on the input topic are encoded."
    )
