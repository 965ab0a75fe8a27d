"""Settings that map a record to an event."""

from typing import Literal

import webencodings
from pydantic import BaseModel, Field, PositiveFloat, SecretStr, field_validator

from edgewake.schemas.events import Op

TimeUnit = Literal["s", "ms", "us", "ns"]


class InputSettings(BaseModel):
    """Input"""

    input_format: Literal["json", "msgpack", "avro"] = Field(
        "json", description="How the values on the input topic are encoded."
    )
    src_field: str = Field(
        "src", min_length=1, description="The src's id: a field, a column or a JMESPath expression."
    )
    dst_field: str = Field("dst", min_length=1, description="The dst's id, likewise.")
    mode_fields: dict[str, str] = Field(
        default_factory=dict,
        description="Tensor model: where a mode's id is, if not in the field of the mode's name.",
    )
    ts_field: str = Field(
        "ts", description="The time, as ISO 8601 or a number. Empty: the record's timestamp."
    )
    ts_unit: TimeUnit = Field("s", description="The unit of times that are numbers.")
    weight_field: str | None = Field(
        None,
        description="The weight, or the event type if `weights` is set. Default: `weight` on a "
        "topic, and none in a file. Empty: none.",
    )
    weights: dict[str, PositiveFloat] = Field(
        default_factory=dict, description="A weight for each event type; other types weigh 1."
    )
    op_field: str = Field("op", description="The op. Empty: every event is an `add`.")
    ops: dict[str, Op] = Field(
        default_factory=dict,
        description="Your names for `add`, `remove` and `erase`, such as `d=remove`.",
    )
    filter: str | None = Field(
        None, description="A JMESPath condition. Records that fail it are skipped and counted."
    )
    encoding: str = Field(
        "utf-8", description="Files: the encoding of text that has no byte-order mark."
    )
    registry_url: str | None = Field(None, description="Avro: the Schema Registry's URL.")
    registry_auth: SecretStr | None = Field(
        None, description="Avro: `USER:PASSWORD` for the Schema Registry."
    )
    registry_ca: str | None = Field(
        None,
        description="Avro: a PEM file of the authority that signed the registry's certificate.",
    )

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, label: str) -> str:
        if not webencodings.lookup(label):
            raise ValueError("give a name such as utf-8, windows-1252, shift_jis or gbk")
        return label

    @field_validator("registry_url")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url and "@" in url:
            raise ValueError("give the user and password in `registry_auth`, not in the URL")
        return url
