image:
  # Build docker/Dockerfile, and push it where the cluster can pull it.
  repository: edgewake
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Pods beyond the number of shards stand by.
replicas: 1

# Any setting from docs/settings.md, except instance_id, state_dir and http, which the chart sets.
# `name` defaults to the release's name. Secrets are refused here; use secretEnv.
settings:
  brokers: kafka:9092
  topic: events
  log_format: json

# Variables read from Secrets, such as
#   EDGEWAKE_KAFKA__SASL_PASSWORD: {name: kafka-user, key: password}
secretEnv: {}
# Secrets to mount, each at /etc/edgewake/secrets/NAME.
secretFiles: []

# Where a pod serves /metrics, /live and /ready.
listen:
  host: 0.0.0.0
  port: 9464

# Runs `edgewake replay` to its end during `helm install`, before any worker starts.
backfill:
  enabled: false
  # Such as ["--from-time", "2026-01-01T00:00Z"].
  args: []
  backoffLimit: 6

# `edgewake serve`, behind the Service FULLNAME-serve. A pod holds all vectors, and uses one core.
serve:
  enabled: false
  replicas: 2
  port: 8080
  # The bearer token, such as {name: edgewake-token, key: token}.
  token: {}
  resources:
    requests:
      cpu: "1"
      memory: 3Gi
    limits:
      memory: 6Gi

# A worker uses one core, and a CPU limit would only throttle its commits.
# The memory is for a model at the default caps; with lower caps, lower both figures.
resources:
  requests:
    cpu: "1"
    memory: 6Gi
  limits:
    memory: 8Gi

persistence:
  size: 10Gi
  # Default: the cluster's.
  storageClass: ""

# Time for the last commit and the last sweep.
terminationGracePeriodSeconds: 120

disruptionBudget:
  enabled: true
  maxUnavailable: 1

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
# The rules cover every deployment that a Prometheus scrapes, so turn them on in one release.
prometheusRule:
  enabled: false
  labels: {}
