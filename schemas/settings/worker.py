"""Settings of a running worker."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from edgewake.schemas.settings.patterns import ADDRESS, TOPIC_NAME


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
        "that readers can leave them out. It reveals history. A change republishes every vector.",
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
