{{- define "corral.name" -}}
{{ contains "corral" .Release.Name | ternary .Release.Name (printf "%s-corral" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "corral.selector" -}}
app.kubernetes.io/name: corral
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "corral.labels" -}}
{{ include "corral.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "corral.image" -}}
{{- $repository := required "Set image.repository to where you pushed the image that the Dockerfile builds." .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes (list $ VALUES_OF_THE_ROLE). */}}
{{- define "corral.pod" -}}
{{- $role := last . -}}
# A Service named corral would set CORRAL_PORT.
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
priorityClassName: {{ quote $role.priorityClassName }}
nodeSelector: {{ toJson (merge (dict "kubernetes.io/os" "linux") $role.nodeSelector) }}
tolerations: {{ toJson $role.tolerations }}
{{- end }}

{{- define "corral.unprivilegedPod" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "corral.unprivilegedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}

{{- define "corral.databaseUrl" -}}
- name: CORRAL_DATABASE_URL
  valueFrom:
    secretKeyRef:
      name: {{ required "Set database.secretName to a Secret that holds PostgreSQL's URL." .Values.database.secretName | quote }}
      key: {{ quote .Values.database.urlKey }}
{{- end }}

{{/* The user's settings, with those that the manifests depend on. */}}
{{- define "corral.config" -}}
{{- $settings := deepCopy .Values.settings }}
{{- range $key := list "host" "port" "assets_dir" "cgroup_parent" "previews.port" "database.url" "cluster.secrets_dir" "cluster.workers" "cluster.worker_selector" "cluster.worker_port" "cluster.node" "s3.url" "s3.bucket" "s3.region" "s3.access_key" "s3.secret" }}
  {{- $path := splitList "." $key }}
  {{- if hasKey (eq (len $path) 1 | ternary $settings (get $settings (first $path) | default dict)) (last $path) }}
    {{- fail (printf "The chart decides settings.%s. Remove it; values.yaml lists what can be set." $key) }}
  {{- end }}
{{- end }}
{{- $selector := printf "app.kubernetes.io/name=corral,app.kubernetes.io/instance=%s,app.kubernetes.io/component=worker" .Release.Name }}
{{- $cluster := dict "secrets_dir" "/etc/corral/secrets" "worker_selector" $selector "worker_port" 7080 }}
{{- toToml (mergeOverwrite $settings (dict "host" "0.0.0.0" "port" 7070 "previews" (dict "port" 7071) "cluster" $cluster)) }}
{{- end }}

{{- define "corral.podAnnotations" -}}
{{ toJson (merge (dict "checksum/config" (include "corral.config" (first .) | sha256sum)) (last .).podAnnotations) }}
{{- end }}
