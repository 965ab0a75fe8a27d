"""The one typed definition of edgewake's settings."""

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from edgewake.schemas.settings.deployment import DeploymentSettings
from edgewake.schemas.settings.input import InputSettings
from edgewake.schemas.settings.model import ModelSettings
from edgewake.schemas.settings.output import OutputSettings
from edgewake.schemas.settings.worker import WorkerSettings

__all__ = [
    "GROUPS",
    "DeploymentSettings",
    "InputSettings",
    "ModelSettings",
    "OutputSettings",
    "Settings",
    "WorkerSettings",
]

GROUPS = (DeploymentSettings, InputSettings, ModelSettings, OutputSettings, WorkerSettings)


class Settings(
    BaseSettings, WorkerSettings, OutputSettings, ModelSettings, InputSettings, DeploymentSettings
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
