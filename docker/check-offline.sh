#!/usr/bin/env bash
# Builds and runs the image and the Compose file, then runs tests through testcontainers, on an
# engine of its own in a network namespace, with stand-ins for the base images.
# Usage, as root, from the checkout: docker/check-offline.sh [image] [compose] [tests]
# Needs Debian's docker.io, debootstrap and iproute2, a JDK, docker-compose 2+, and `make test`'s
# environment. It pulls no image and leaves any other engine alone. The image's demo must compile
# nothing, with the kernels for this CPU and with those for each of LEVELS.
set -euo pipefail
export PYTHON=${PYTHON:-.venv/bin/python}
cache=${STAND_INS:-$PWD/.cache/stand-ins}
read -ra levels <<<"${LEVELS:-generic}"
read -ra tests <<<"${TESTS:-tests/deploy/test_security.py tests/deploy/test_broker.py}"

if [ -z "${ENGINE_FOLDER:-}" ]; then
    docker/stand-ins.sh "$cache"
    ENGINE_FOLDER=$(mktemp -d)
    export ENGINE_FOLDER
    trap 'rm -rf "$ENGINE_FOLDER"' EXIT
    unshare --net --mount "$0" "$@"
    exit
fi

start_engine() {
    export DOCKER_HOST=unix://$ENGINE_FOLDER/docker.sock
    ip link set lo up
    echo '{}' >"$ENGINE_FOLDER/daemon.json"
    dockerd --iptables=false --host "$DOCKER_HOST" --config-file "$ENGINE_FOLDER/daemon.json" \
        --data-root "$ENGINE_FOLDER/data" --exec-root "$ENGINE_FOLDER/run" \
        --pidfile "$ENGINE_FOLDER/pid" >"$cache/dockerd.log" 2>&1 &
    engine=$!
    trap 'kill $engine; wait $engine' EXIT
    retry docker info
}

retry() {
    for _ in $(seq 120); do "$@" >/dev/null 2>&1 && return; sleep 1; done
    "$@"
}

import_stand_ins() {
    tar -C "$cache/python" -c . | docker import - stand-in/python
    docker build --quiet --tag stand-in/build --file - "$cache/wheels" <<'END'
FROM stand-in/python
COPY . /
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
END
    docker build --quiet --tag stand-in/kafka --file - "$cache/kafka" <<'END'
FROM stand-in/python
COPY . /
RUN install -d -o 1000 /var/lib/kafka/data
ENV PATH=/opt/java/bin:/usr/bin:/bin
USER 1000
END
}

build() {
    docker build --file docker/Dockerfile --tag edgewake:0.3.0 \
        --build-arg PYTHON_IMAGE=stand-in/python --build-arg BUILD_IMAGE=stand-in/build .
    docker images --format '{{.Repository}} {{.Size}}' | grep -E '^(edgewake|stand-in/python) '
}

check_image() {
    build
    [ "$(docker run --rm --entrypoint id edgewake:0.3.0 -u)" = 10001 ]
    for level in "" "${levels[@]}"; do
        echo "== kernels for: ${level:-this CPU}"
        docker run --rm --read-only --tmpfs /tmp --cap-drop ALL ${level:+--env NUMBA_CPU_NAME=$level} \
            --entrypoint sh edgewake:0.3.0 -c 'edgewake demo && ! find kernels -type f | grep .'
    done
}

compose() { KAFKA_IMAGE=stand-in/kafka docker-compose --file docker/compose.yaml "$@"; }

has_learned() { curl -sf "http://127.0.0.1:$1/metrics" | grep '^edgewake_events_total [1-9]'; }

check_compose() {
    docker image inspect edgewake:0.3.0 >/dev/null 2>&1 || build
    compose up --no-build --wait || { compose logs --tail 30; return 1; }
    retry has_learned 9464
    retry has_learned 9465
    compose exec -T worker-a edgewake inspect
    compose exec -T worker-a edgewake recommend u7
    curl -sf --oauth2-bearer only-for-this-example "http://127.0.0.1:8080/v1/recommend?src=u7"
    "$PYTHON" -m edgewake.worker inspect --brokers 127.0.0.1:9092 --json
    compose stop worker-a worker-b serve
    for worker in $(compose ps --all --quiet worker-a worker-b serve); do
        [ "$(docker inspect --format '{{.State.ExitCode}} {{.RestartCount}}' "$worker")" = "0 0" ]
    done
    compose down --volumes
}

check_tests() {
    "$PYTHON" -c 'from tests.support.broker_hosts import docker_answers; assert docker_answers()'
    CI=true TEST_KAFKA_BROKERS='' TEST_KAFKA_IMAGE=stand-in/kafka TESTCONTAINERS_RYUK_DISABLED=true \
        "$PYTHON" -m pytest -m '' -k 'not each_documented_acl' "${tests[@]}"
}

start_engine
import_stand_ins
[ $# -gt 0 ] || set -- image compose tests
for check; do
    "check_$check"
    echo "== passed: $check"
done
