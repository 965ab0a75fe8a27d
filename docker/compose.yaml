# Kafka, two workers, the service and a feeder of synthetic clicks. From the checkout:
#   docker compose --file docker/compose.yaml up --build
name: edgewake

x-edgewake: &edgewake
  image: edgewake:0.3.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  EDGEWAKE_BROKERS: kafka:9092
  EDGEWAKE_HTTP: 0.0.0.0:9464

x-worker: &worker
  <<: *edgewake
  restart: on-failure
  stop_grace_period: 2m
  depends_on:
    feeder: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/ready')"]
    interval: 5s
    start_period: 5m

services:
  kafka:
    image: ${KAFKA_IMAGE:-apache/kafka:4.1.2}
    entrypoint: [sh, -c]
    command:
      - >-
        java -cp '/opt/kafka/libs/*' kafka.tools.StorageTool format --ignore-formatted
        --cluster-id ZWRnZXdha2UtY29tcG9zZQ --config /etc/kafka.properties &&
        exec java -Xmx1g -cp '/opt/kafka/libs/*' kafka.Kafka /etc/kafka.properties
    ports: ["127.0.0.1:9092:9094"]
    volumes:
      - ./kafka.properties:/etc/kafka.properties:ro
      - kafka:/var/lib/kafka/data

  feeder:
    <<: *edgewake
    build: {context: .., dockerfile: docker/Dockerfile}
    entrypoint: [python, /feeder.py]
    init: true
    restart: on-failure
    environment: *settings
    volumes: ["./feeder.py:/feeder.py:ro"]
    depends_on: [kafka]
    healthcheck:
      test: [CMD, test, -e, /tmp/topic-exists]
      interval: 2s
      start_period: 5m

  worker-a:
    <<: *worker
    environment: {<<: *settings, EDGEWAKE_INSTANCE_ID: worker-a}
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["worker-a:/var/lib/edgewake"]

  worker-b:
    <<: *worker
    environment: {<<: *settings, EDGEWAKE_INSTANCE_ID: worker-b}
    ports: ["127.0.0.1:9465:9464"]
    volumes: ["worker-b:/var/lib/edgewake"]

  serve:
    <<: *worker
    command: [serve]
    environment: {<<: *settings, EDGEWAKE_TOKEN: "${EDGEWAKE_TOKEN:-only-for-this-example}"}
    ports: ["127.0.0.1:8080:9464"]
    depends_on:
      worker-a: {condition: service_healthy}

volumes:
  kafka:
  worker-a:
  worker-b:
