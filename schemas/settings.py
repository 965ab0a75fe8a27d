"""The one typed definition of edgewake's settings."""

import re
from pathlib import Path
from typing import Literal

import webencodings
from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from edgewake.schemas.events import Op

TimeUnit = Literal["s", "ms", "us", "ns"]

MAX_MODES = 8  # the tensor model's limit
DIMS = range(64, 1025, 32)
PRESET_DIMS = {"default": 128, "paper": 40}

TOPIC_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"
ADDRESS = r"^.+:\d{1,5}$"

IN_WORDS = {  # each pattern, for an error
    TOPIC_NAME: "use only ASCII letters, digits, '.', '_' and '-', starting with a letter or digit",
    ADDRESS: "give it as HOST:PORT, such as 127.0.0.1:8080",
}


RESERVED_PROPERTIES = frozenset(
    {
        "acks",
        "allow.auto.create.topics",
        "auto.offset.reset",
        "bootstrap.servers",
        "client.id",
        "delivery.report.only.error",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "group.instance.id",
        "group.protocol",
        "isolation.level",
        "metadata.broker.list",
        "partition.assignment.strategy",
        "partitioner",
        "request.required.acks",
        "transactional.id",
    }
)


class DeploymentSettings(BaseModel):
    """Deployment"""

    name: str = Field(
        "edgewake",
        pattern=TOPIC_NAME,
        max_length=100,
        description="Names the deployment: its consumer group, its topics and its state folder.",
    )
    brokers: str = Field(
        "localhost:9092", min_length=1, description="Kafka's bootstrap servers, comma-separated."
    )
    topic: str = Field("events", pattern=TOPIC_NAME, description="The input topic.")
    kafka: dict[str, SecretStr] = Field(
        default_factory=dict,
        description="librdkafka properties for every client, such as `security.protocol`.",
    )

    @field_validator("kafka", mode="before")
    @classmethod
    def _spell_as_librdkafka(cls, given: object) -> object:
        """Read `sasl_password` from a variable, and TOML's dotted keys, as `sasl.password`."""
        if not isinstance(given, dict):
            return given
        properties = _flatten(given, "")
        if reserved := sorted(RESERVED_PROPERTIES & properties.keys()):
            raise ValueError(f"edgewake sets {', '.join(reserved)} itself; remove it")
        return properties


def _flatten(table: dict[str, object], prefix: str) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        name = prefix + (key if "." in key else key.replace("_", "."))
        if isinstance(value, dict):
            flat |= _flatten(value, f"{name}.")
        else:
            flat[name] = str(value).lower() if isinstance(value, int | float) else value
    return flat


class InputSettings(BaseModel):
    """Input"""

    input_format: Literal["json", "msgpack", "csv", "tsv", "avro", "json-schema", "protobuf"] = (
        Field("json", description="How the values on the input topic are encoded.")
    )
    delimiter: str = Field(
        ",", min_length=1, max_length=1, description="What separates the cells of a `csv` value."
    )
    explode: str | None = Field(
        None,
        description="A list in each record, such as an order's `items`. Each item is an event, "
        "and stands in the list's place for the other settings.",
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
        description="The weight, or the event type if `weights` is set. Default: `weight`, but a "
        "file with such a column is refused until this is set. Empty: none.",
    )
    weights: dict[str, NonNegativeFloat] = Field(
        default_factory=dict,
        description="A weight for each event type. Other types weigh 1, and 0 skips a type.",
    )
    op_field: str = Field("op", description="The op. Empty: every event is an `add`.")
    ops: dict[str, Op] = Field(
        default_factory=dict,
        description="Your names for the ops, such as `d=remove`.",
    )
    tags_field: str | None = Field(
        None,
        description="A dst's tags, such as `[category, brand]`. Once set, an `add` carries them "
        "too. Default: `tags`, in the op `tag` alone.",
    )
    title_field: str | None = Field(
        None, description="A dst's title, in the op `tag`. Default: `title`."
    )
    available_field: str | None = Field(
        None,
        description="Whether a dst may be offered, in the op `tag`: true or false, or the number "
        "in stock. Default: `available`.",
    )
    visitor_field: str | None = Field(
        None, description="The src that a `merge` folds into the event's src. Default: `visitor`."
    )
    filter: str | None = Field(
        None, description="A JMESPath condition. Records that fail it are skipped and counted."
    )
    encoding: str = Field(
        "utf-8", description="Files: the encoding of text that has no byte-order mark."
    )
    registry_url: str | None = Field(
        None, description="The Schema Registry's URL, for `avro`, `json-schema` and `protobuf`."
    )
    registry_auth: SecretStr | None = Field(
        None, description="`USER:PASSWORD` for the Schema Registry."
    )
    registry_ca: str | None = Field(
        None,
        description="A PEM file of the authority that signed the registry's certificate.",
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


class ModelSettings(BaseModel):
    """Model"""

    model: Literal["edge", "tensor"] = Field("edge", description="What the worker learns.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds first vectors and every random draw.")
    drift: float = Field(
        0.05,
        gt=0,
        description="A vector that no event touched is published again once it has moved by "
        "this share of its length.",
    )

    preset: Literal["default", "paper"] = Field(
        "default", description="Edge model: `paper` is diffused SGD as published."
    )
    dim: int | None = Field(
        None,
        description="Edge model: the numbers in a vector, a multiple of 32 from 64 to 1024. "
        "Default: 128. The preset `paper` always has 40.",
    )
    undirected: bool = Field(False, description="Edge model: apply each edge both ways.")
    steps: int | None = Field(
        None, ge=1, le=1000, description="Edge model: the floor of SGD steps for each event."
    )
    gap_steps: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="Steps that each event adds to the gap's budget; 0 turns gap training off.",
    )
    edge_ttl: float | None = Field(
        None, gt=0, description="Edge model: seconds of event time until an idle edge expires."
    )
    node_ttl: float | None = Field(
        None, gt=0, description="Edge model: seconds of event time until an idle node expires."
    )
    max_nodes: int = Field(2_000_000, ge=16, description="The most nodes that one worker holds.")
    max_edges: int = Field(
        10_000_000, ge=16, description="Edge model: the most edges that one worker holds."
    )
    max_degree: int = Field(10_000, ge=1, description="Edge model: the most edges of one src.")

    modes: list[str] = Field(
        default_factory=list,
        description="Tensor model: the fields that make a tuple, 3 to 8.",
    )
    text: str | None = Field(
        None, description="Tensor model: a text field to split into word triplets."
    )
    stop_words: list[str] = Field(
        default_factory=list,
        description="Tensor model: words to leave out of texts. `@english` stands for that "
        "language's function words.",
    )
    max_cells: int = Field(
        500_000,
        ge=16,
        le=16_000_000,
        description="Tensor model: the most distinct tuples whose counts it keeps.",
    )
    rank: int = Field(10, ge=1, le=128, description="Tensor model: the number of components.")
    step_entries: int = Field(
        8192, ge=1, le=65_536, description="Tensor model: the tuples or word triplets in a step."
    )
    min_step_size: float = Field(
        0.0,
        ge=0,
        le=0.9,
        description="Tensor model: the share of the past that each step forgets, so that the "
        "model follows about its last 1 / min_step_size steps.",
    )
    l2: float = Field(
        1e-12, gt=0, le=1, description="Tensor model: the weight of the L2 penalty on the factors."
    )

    def edge_dim(self) -> int | None:
        """Return `dim` with its default filled in, or None for a tensor."""
        return (self.dim or PRESET_DIMS[self.preset]) if self.model == "edge" else None

    @field_validator("dim")
    @classmethod
    def _limit_dim(cls, dim: int | None, others: ValidationInfo) -> int | None:
        if dim is None:
            return None
        if others.data.get("model") == "tensor":
            raise ValueError("a tensor's vectors have `rank` numbers; leave `dim` out")
        if others.data.get("preset") == "paper":
            if dim != PRESET_DIMS["paper"]:
                raise ValueError(f"the preset `paper` has {PRESET_DIMS['paper']}, not {dim}")
        elif dim not in DIMS:
            raise ValueError(
                f"give a multiple of {DIMS.step} from {DIMS[0]} to {DIMS[-1]}, not {dim}"
            )
        return dim

    @field_validator("stop_words")
    @classmethod
    def _know_lists(cls, words: list[str]) -> list[str]:
        if any(word.startswith("@") and word != "@english" for word in words):
            raise ValueError("the only list is @english; for another language, give its words")
        return words

    @field_validator("modes")
    @classmethod
    def _limit_modes(cls, modes: list[str]) -> list[str]:
        if len(modes) > MAX_MODES:
            raise ValueError(f"give 3 to {MAX_MODES} modes, not {len(modes)}")
        return modes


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


class WorkerSettings(BaseModel):
    """Worker"""

    state_dir: Path = Field(
        Path("edgewake-state"), description="Holds one RocksDB folder for each deployment name."
    )
    shards: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="The most workers that can share the load; fixed when the deployment is "
        "created. Default: the input's partition count, and 1 for a tensor.",
    )
    instance_id: str | None = Field(
        None,
        pattern=TOPIC_NAME,
        max_length=100,
        description="A stable name for this worker, such as its pod's. It turns on static group "
        "membership, so a restart moves no shard. Two live workers must not share one.",
    )
    commit_interval: float = Field(
        0.1, gt=0, le=60, description="Seconds between commits while the worker is caught up."
    )
    publish_interval: float = Field(
        0.0,
        ge=0,
        le=3600,
        description="Edge model: the least seconds between two publications of a dst. Its last "
        "change is always published, and a tombstone never waits.",
    )
    publish_seen: int = Field(
        0,
        ge=0,
        le=300,
        description="Edge model: publish this many of a src's latest dst ids with its vector, so "
        "that readers leave them out. A change republishes every vector.",
    )
    publish_lists: bool | None = Field(
        None,
        description="Edge model: publish what exact scores and shelves need: shortlists, latest "
        "dst, dislikes, related dst, tags, titles and availability. A change republishes every "
        "vector, and the deployment keeps it. Default: on in a new deployment, unless its format "
        "is `connect`.",
    )
    max_bad_share: float = Field(
        0.95,
        gt=0,
        le=1,
        description="Stop when more than this share of recent records are bad; 1 never stops. "
        "Unless it is set, it applies only until the input settings have given 100 events.",
    )
    accept_gap: bool = Field(
        False,
        description="Carry on after the input lost unread records, was recreated, or had its "
        "group offsets reset. Events may then be missed or learned twice.",
    )
    republish: bool = Field(
        False,
        description="If the output topic was deleted, publish every vector to it again, rather "
        "than stop.",
    )
    http: str | None = Field(
        None,
        pattern=ADDRESS,
        description="HOST:PORT on which to serve `/metrics`, `/live` and `/ready`.",
    )
    log_format: Literal["console", "json"] = Field("console", description="The form of log lines.")


class ServiceSettings(BaseModel):
    """Service"""

    http: str | None = Field(
        None, pattern=ADDRESS, description="HOST:PORT for `serve`. Default: `127.0.0.1:8080`."
    )
    token: SecretStr | None = Field(
        None,
        description="The bearer token that requests must carry, of 16 to 512 ASCII characters. "
        "`serve` needs one on any address but loopback.",
    )
    allow_anonymous: bool = Field(
        False, description="Serve on any address without a token, to anyone who can connect."
    )

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        text = token and token.get_secret_value().strip()  # a file of secrets may end in a newline
        if token is not None and not re.fullmatch(r"[!-~]{16,512}", text or ""):
            raise ValueError("give 16 to 512 ASCII characters, with no space")
        return SecretStr(text) if text else None


GROUPS = (DeploymentSettings, InputSettings, ModelSettings, OutputSettings, WorkerSettings)


class Settings(
    BaseSettings,
    ServiceSettings,
    WorkerSettings,
    OutputSettings,
    ModelSettings,
    InputSettings,
    DeploymentSettings,
):
    """Every setting, in one flat namespace."""

    model_config = SettingsConfigDict(
        env_prefix="EDGEWAKE_",
        env_nested_delimiter="__",
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *_others: PydanticBaseSettingsSource,
        **_named: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Take arguments only: the command line puts variables between the file and the flags."""
        return (init_settings,)
