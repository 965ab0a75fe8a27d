"""Changes the config of a topic that exists."""

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from tests.support.deployments import Deployment


def set_config(deployment: Deployment, topic: str, name: str, value: str) -> None:
    """Return once the broker reports the new value."""
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    admin = deployment.admin
    admin.incremental_alter_configs([resource])[resource].result()
    deployment.wait_until(
        lambda: admin.describe_configs([resource])[resource].result()[name].value == value,
        f"{name} to change",
    )
