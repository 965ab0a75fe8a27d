apiVersion: v1
kind: Service
metadata:
  name: {{ include "edgewake.fullname" . }}
  labels: {{- include "edgewake.workerLabels" . | nindent 4 }}
spec:
  clusterIP: None
  # A pod that restores is not ready, and its metrics matter most then.
  publishNotReadyAddresses: true
  selector: {{- include "edgewake.workerLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.listen.port }}
      targetPort: http
