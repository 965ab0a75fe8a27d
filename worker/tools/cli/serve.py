"""`edgewake serve`, in a module of its own so that the service loads no library of the model."""

import gc
import threading
import time

import click
import structlog

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import DeploymentSettings, OutputSettings, ServiceSettings, Settings
from edgewake.worker.kafka.clients import stop_on_signals
from edgewake.worker.service.server import serving, split_address
from edgewake.worker.serving.filters import has_lists
from edgewake.worker.serving.follower import OutputFollower
from edgewake.worker.store.deployments import with_own_output
from edgewake.worker.tools.cli.options import with_settings

log = structlog.get_logger()

START_PATIENCE = 30.0  # seconds to wait for workers that start at the same time


@click.command()
@with_settings(DeploymentSettings, OutputSettings, ServiceSettings)
def serve(settings: Settings) -> None:
    """Answer requests for recommendations over HTTP, until SIGTERM."""
    split_address(settings)
    stop = stop_on_signals()
    settings = _find_output(settings, stop)
    if stop.is_set():
        return
    with (
        OutputFollower(settings, keeps_signs=False) as follower,
        serving(follower, settings) as url,
    ):
        log.info("listening", url=url)
        while not (follower.caught_up or stop.wait(0.05)):
            follower.raise_if_stuck()
        if not stop.is_set():
            gc.freeze()  # a full collection would walk every id
            log.info("ready", **follower.counts())
            with (copy := follower.current()).lock:
                if "dst" in copy.indexes and not has_lists(copy):
                    log.warning("without publish_lists there are no exact scores, tags or stock")
        while not stop.wait(1):
            follower.raise_if_stuck()
    log.info("stopped")


def _find_output(settings: Settings, stop: threading.Event) -> Settings:
    deadline = time.monotonic() + START_PATIENCE
    while (found := with_own_output(settings)) is None:
        if time.monotonic() > deadline:
            raise EdgewakeError(
                f"deployment {settings.name} has committed nothing on {settings.brokers}; "
                "check `name`, and start a worker"
            )
        log.info("waiting for the deployment's first commit", name=settings.name)
        if stop.wait(1):
            break
    return found or settings
