apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "corral.name" . }}-migrate
  labels: {{- include "corral.labels" (list . "migrate") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # One that failed stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: {{- include "corral.labels" (list . "migrate") | nindent 8 }}
    spec:
      {{- include "corral.pod" (list . .Values.api) | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {{- include "corral.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: migrate
          {{- include "corral.image" . | nindent 10 }}
          command: [corral, cluster, migrate]
          securityContext: {{- include "corral.unprivilegedContainer" . | nindent 12 }}
          env:
            {{- include "corral.databaseUrl" . | nindent 12 }}
            {{- range .Values.api.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .Values.api.resources }}
          # The database's URL may name an authority's file.
          volumeMounts: {{ toJson .Values.api.volumeMounts }}
      volumes: {{ toJson .Values.api.volumes }}
