apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "corral.name" . }}
  labels: {{- include "corral.labels" (list . "config") | nindent 4 }}
data:
  config.toml: | {{- include "corral.config" . | nindent 4 }}
