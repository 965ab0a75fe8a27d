{{- if .Values.backfill.enabled }}
# A hook, because a worker that started first would make the deployment live, and a replay never
# touches a live deployment.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "edgewake.fullname" . }}-backfill
  labels: {{- include "edgewake.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: {{ .Values.backfill.backoffLimit }}
  template:
    metadata:
      labels:
        {{- include "edgewake.labels" . | nindent 8 }}
        app.kubernetes.io/component: backfill
      annotations: {{- include "edgewake.annotations" . | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      {{- include "edgewake.pod" . | nindent 6 }}
      containers:
        - name: backfill
          {{- include "edgewake.container" . | nindent 10 }}
          args: {{ prepend .Values.backfill.args "replay" | toJson }}
      volumes:
        {{- include "edgewake.volumes" . | nindent 8 }}
        - name: state
          ephemeral:
            volumeClaimTemplate:
              spec: {{- include "edgewake.claim" . | nindent 16 }}
{{- end }}
