apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "edgewake.fullname" . }}
  labels: {{- include "edgewake.workerLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "edgewake.fullname" . }}
  # Pods that start together cost one rebalance, not one each.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "edgewake.workerLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "edgewake.workerLabels" . | nindent 8 }}
      annotations: {{- include "edgewake.annotations" . | nindent 8 }}
    spec:
      {{- include "edgewake.pod" . | nindent 6 }}
      containers:
        - name: worker
          {{- include "edgewake.container" . | nindent 10 }}
          args: [run]
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
      volumes: {{- include "edgewake.volumes" . | nindent 8 }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec: {{- include "edgewake.claim" . | nindent 8 }}
