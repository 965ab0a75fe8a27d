{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "edgewake.fullname" . }}
  labels: {{- include "edgewake.workerLabels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "edgewake.workerLabels" . | nindent 6 }}
{{- end }}
