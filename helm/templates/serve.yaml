{{- if (.Values.serve).enabled }}
{{- if not (or .Values.serve.token .Values.settings.allow_anonymous) }}
{{- fail "serve.token must name a Secret and its key, unless settings.allow_anonymous is true" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "edgewake.fullname" . }}-serve
  labels: {{- include "edgewake.serveLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.serve.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "edgewake.serveLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "edgewake.serveLabels" . | nindent 8 }}
      annotations: {{- include "edgewake.annotations" . | nindent 8 }}
    spec:
      {{- include "edgewake.pod" . | nindent 6 }}
      containers:
        - name: serve
          {{- $values := deepCopy .Values }}
          {{- $_ := set $values "resources" .Values.serve.resources }}
          {{- $_ := set $values.listen "port" .Values.serve.port }}
          {{- with .Values.serve.token }}
          {{- $_ := set $values "secretEnv" (merge (dict "EDGEWAKE_TOKEN" .) $values.secretEnv) }}
          {{- end }}
          {{- include "edgewake.container" (dict "Values" $values "Chart" .Chart) | nindent 10 }}
          args: [serve]
          lifecycle:
            # Requests still come until the Service has dropped the pod.
            preStop:
              exec: {command: [sleep, "5"]}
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
            periodSeconds: 2
            timeoutSeconds: 5
      volumes:
        {{- include "edgewake.volumes" . | nindent 8 }}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "edgewake.fullname" . }}-serve
  labels: {{- include "edgewake.serveLabels" . | nindent 4 }}
spec:
  selector: {{- include "edgewake.serveLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.serve.port }}
      targetPort: http
{{- end }}
