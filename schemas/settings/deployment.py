"""Settings that say which deployment is meant, and how to reach its brokers."""

from pydantic import BaseModel, Field, SecretStr, field_validator

from edgewake.schemas.settings.patterns import TOPIC_NAME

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
