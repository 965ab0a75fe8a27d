{{/* A table as TOML with dotted keys. `toToml` would turn every integer into a float. */}}
{{- define "edgewake.toml" -}}
{{- range $key, $value := .table }}
{{- $name := print $.prefix (toJson $key) }}
{{- if kindIs "map" $value }}
{{- include "edgewake.toml" (dict "table" $value "prefix" (print $name ".")) }}
{{- else if not (kindIs "invalid" $value) }}
{{- printf "%s = %s\n" $name (toJson $value) }}
{{- end }}
{{- end }}
{{- end -}}

{{/*
The settings file is an annotation, mounted by the downward API. So a change rolls the pods, a pod
never sees another revision's settings, and the backfill hook needs no other object.
*/}}
{{- define "edgewake.annotations" -}}
{{- $settings := merge (dict) .Values.settings (dict "name" .Release.Name) -}}
{{- $toml := include "edgewake.toml" (dict "table" $settings "prefix" "") -}}
{{- toYaml (merge (dict "edgewake/settings" $toml) .Values.podAnnotations) -}}
{{- end -}}

{{- define "edgewake.pod" -}}
automountServiceAccountToken: false
{{- /* A Service named edgewake would otherwise add EDGEWAKE_* variables. */}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "edgewake.volumes" -}}
- name: settings
  downwardAPI:
    items:
      - path: edgewake.toml
        fieldRef:
          fieldPath: metadata.annotations['edgewake/settings']
- name: tmp
  emptyDir: {}
{{- range $index, $name := .Values.secretFiles }}
- name: secret-{{ $index }}
  secret:
    secretName: {{ $name | quote }}
{{- end }}
{{- end -}}

{{- define "edgewake.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.persistence.storageClass }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.persistence.size | quote }}
{{- end -}}

{{- define "edgewake.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [edgewake]
env:
  - name: EDGEWAKE_CONFIG
    value: /etc/edgewake/settings/edgewake.toml
  - name: EDGEWAKE_INSTANCE_ID
    valueFrom:
      fieldRef:
        fieldPath: metadata.name
  - name: EDGEWAKE_STATE_DIR
    value: /var/lib/edgewake/state
  - name: EDGEWAKE_HTTP
    value: "{{ .Values.listen.host }}:{{ .Values.listen.port }}"
  - name: NUMBA_CACHE_DIR
    value: /var/lib/edgewake/kernels
  {{- range $name, $reference := .Values.secretEnv }}
  - name: {{ $name | quote }}
    valueFrom:
      secretKeyRef: {{- toYaml $reference | nindent 8 }}
  {{- end }}
ports:
  - name: http
    containerPort: {{ .Values.listen.port }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: state
    mountPath: /var/lib/edgewake
  - name: settings
    mountPath: /etc/edgewake/settings
    readOnly: true
  - name: tmp
    mountPath: /tmp
  {{- range $index, $name := .Values.secretFiles }}
  - name: secret-{{ $index }}
    mountPath: /etc/edgewake/secrets/{{ $name }}
    readOnly: true
  {{- end }}
{{- end -}}
