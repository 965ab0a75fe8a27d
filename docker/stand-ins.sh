#!/usr/bin/env bash
# Builds stand-ins for the python and apache/kafka images, for a machine that cannot pull images.
# Usage, as root, from the checkout: docker/stand-ins.sh FOLDER
# Leaves three root file systems in FOLDER: python, wheels (to lay over python) and kafka (too).
set -euo pipefail
out=$1
python=${PYTHON:-.venv/bin/python}
mkdir -p "$out"

if [ ! -d "$out/python" ]; then
    debootstrap --variant=minbase --include=python3,python3-venv,python-is-python3 \
        bookworm "$out/partial" >"$out/debootstrap.log"
    rm -rf "$out"/partial/var/{cache/apt,lib/apt/lists}/* "$out"/partial/usr/share/{doc,locale,man}/*
    mv "$out/partial" "$out/python"
fi

if [ ! -d "$out/kafka" ]; then
    jars=$("$python" -c 'from tests.support.broker_hosts import kafka_jars; print(kafka_jars())')
    jlink --add-modules java.se,jdk.unsupported,jdk.management,jdk.crypto.ec,jdk.security.auth \
        --output "$out/partial/opt/java"
    mkdir -p "$out/partial/opt/kafka"
    cp -r "$jars" "$out/partial/opt/kafka/libs"
    chmod -R a+rX "$out/partial"
    mv "$out/partial" "$out/kafka"
fi

# The engine has no network, so the image that builds carries every wheel that it will ask for.
mapfile -t needs < <("$python" -c '
import tomllib
with open("pyproject.toml", "rb") as file:
    toml = tomllib.load(file)
project = toml["project"]
print(*toml["build-system"]["requires"], *project["dependencies"], sep="\n")
extras = project["optional-dependencies"]
print(*extras["avro"], *extras["json-schema"], *extras["protobuf"], *extras["msk"], sep="\n")')
"$python" -m pip download --quiet --only-binary :all: --python-version 3.11 \
    --constraint constraints.txt --dest "$out/wheels/wheels" "${needs[@]}"
