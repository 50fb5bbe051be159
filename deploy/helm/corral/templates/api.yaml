{{- $name := include "corral.name" . }}
{{- $api := list . "api" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-api
  labels: {{- include "corral.labels" $api | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "corral.selector" $api | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corral.labels" $api | nindent 8 }}
      annotations: {{ include "corral.podAnnotations" (list . .Values.api) }}
    spec:
      {{- include "corral.pod" (list . .Values.api) | nindent 6 }}
      serviceAccountName: {{ $name }}-api
      securityContext: {{- include "corral.unprivilegedPod" . | nindent 8 }}
      terminationGracePeriodSeconds: {{ add .Values.api.preStopSeconds (div (dig "shutdown_grace_ms" 3000 .Values.settings) 1000) 20 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "corral.selector" $api | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: api
          {{- include "corral.image" . | nindent 10 }}
          command: [corral, serve]
          securityContext: {{- include "corral.unprivilegedContainer" . | nindent 12 }}
          env:
            - { name: CORRAL_HOME, value: /home/corral }
            {{- include "corral.databaseUrl" . | nindent 12 }}
            {{- range .Values.api.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: api, containerPort: 7070 }
            - { name: previews, containerPort: 7071 }
          startupProbe:
            httpGet: { path: /api/v1/health, port: api }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /api/v1/health, port: api }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /api/v1/ready, port: api }
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ quote .Values.api.preStopSeconds }}]
          resources: {{ toJson .Values.api.resources }}
          volumeMounts:
            - { name: home, mountPath: /home/corral }
            - { name: config, mountPath: /home/corral/config.toml, subPath: config.toml, readOnly: true }
            - { name: secrets, mountPath: /etc/corral/secrets, readOnly: true }
            {{- range .Values.api.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: home, emptyDir: {} }
        - { name: config, configMap: { name: {{ $name }} } }
        - { name: secrets, secret: { secretName: {{ .Values.secretsName }}-api, defaultMode: 0440 } }
        {{- range .Values.api.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "corral.labels" $api | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "corral.selector" $api | nindent 4 }}
  ports:
    - { name: api, port: {{ .Values.service.port }}, targetPort: api }
    - { name: previews, port: {{ .Values.service.previewsPort }}, targetPort: previews }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-api
  labels: {{- include "corral.labels" $api | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "corral.selector" $api | nindent 6 }}
