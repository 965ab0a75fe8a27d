{{/* At most 52 characters, as Kubernetes adds a hash to a StatefulSet's name to make a label. */}}
{{- define "edgewake.fullname" -}}
{{- $name := printf "%s-edgewake" .Release.Name -}}
{{- if or (contains "edgewake" .Release.Name) (gt (len $name) 52) -}}
{{- $name = .Release.Name -}}
{{- end -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "edgewake.labels" -}}
app.kubernetes.io/name: edgewake
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "edgewake.workerLabels" -}}
{{ include "edgewake.labels" . }}
app.kubernetes.io/component: worker
{{- end -}}

{{- define "edgewake.serveLabels" -}}
{{ include "edgewake.labels" . }}
app.kubernetes.io/component: serve
{{- end -}}
