"""Renders the Helm chart, and starts a rendered pod as a local process, as a kubelet would."""

import os
import re
import shutil
import sysconfig
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import yaml

from tests.support.manual import ROOT
from tests.support.programs import output, running

CHART = ROOT / "helm"

EVERYTHING_ON = {
    "backfill": {"enabled": True, "args": ["--from-offset", "0"]},
    "secretEnv": {"EDGEWAKE_KAFKA__SASL_PASSWORD": {"name": "kafka-user", "key": "password"}},
    "serve": {"enabled": True, "token": {"name": "edgewake-token", "key": "token"}},
    "secretFiles": ["kafka-ca"],
    "imagePullSecrets": [{"name": "registry"}],
    "persistence": {"storageClass": "fast"},
    "nodeSelector": {"pool": "workers"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "podAnnotations": {"team": "search"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True},
}


def render(release: str, values: Mapping, chart: Path = CHART) -> dict[str, dict]:
    """Return the manifests by kind, with `serve ` before those of the service."""
    text = output("helm", "template", release, chart, "--values", "-", stdin=yaml.dump(values))
    return {
        "serve " * one["metadata"]["name"].endswith("-serve") + one["kind"]: one
        for one in filter(None, yaml.safe_load_all(text))
    }


def start_pod(
    template: dict, name: str, root: Path, secrets: Mapping[str, Mapping[str, str]]
) -> AbstractContextManager:
    """Run the pod's container. The one change is that its mounts lie under `root`."""
    (container,) = template["spec"]["containers"]
    fields = {"metadata.name": name} | {
        f"metadata.annotations['{key}']": value
        for key, value in template["metadata"]["annotations"].items()
    }
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    mounted = re.compile(rf'(?<![^"])(?={"|".join(map(re.escape, mounts.values()))})')

    def relocate(text: str) -> str:
        return mounted.sub(str(root), text)

    volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
    for volume, path in mounts.items():
        folder = Path(relocate(path))
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in _files(volumes.get(volume, {}), fields, secrets).items():
            (folder / file).write_text(relocate(text))
    env = {one["name"]: relocate(_value(one, fields, secrets)) for one in container["env"]}
    if warm := os.environ.get("NUMBA_CACHE_DIR"):  # as on a volume's second start
        shutil.copytree(warm, env["NUMBA_CACHE_DIR"], dirs_exist_ok=True)
    image = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    command = [*container["command"], *container["args"]]
    return running(command, root / f"{name}.log", cwd=root, env=image | env)


def _files(volume: dict, fields: Mapping[str, str], secrets: Mapping) -> Mapping[str, str]:
    if "secret" in volume:
        return secrets[volume["secret"]["secretName"]]
    items = volume.get("downwardAPI", {}).get("items", [])
    return {item["path"]: fields[item["fieldRef"]["fieldPath"]] for item in items}


def _value(variable: dict, fields: Mapping[str, str], secrets: Mapping) -> str:
    match variable:
        case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
            return fields[path]
        case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
            return secrets[name][key]
    return variable["value"]
