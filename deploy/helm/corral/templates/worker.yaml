{{- $name := include "corral.name" . }}
{{- $worker := list . "worker" }}
{{- $home := .Values.worker.homePath | default (printf "/var/lib/corral-homes/%s/%s" .Release.Namespace .Release.Name) }}
{{- $assets := .Values.worker.assetsPath }}
{{- $keys := required "Set s3.secretName to a Secret that holds the bucket's access key and secret." .Values.s3.secretName }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-worker
  labels: {{- include "corral.labels" $worker | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
  # So that the replicas have found a new worker before the next one leaves.
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "corral.selector" $worker | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corral.labels" $worker | nindent 8 }}
      annotations: {{ include "corral.podAnnotations" (list . .Values.worker) }}
    spec:
      {{- include "corral.pod" (list . .Values.worker) | nindent 6 }}
      automountServiceAccountToken: false
      securityContext: { runAsUser: 0, runAsGroup: 0 }
      terminationGracePeriodSeconds: {{ add (div (dig "cluster" "drain_ms" 240000 .Values.settings) 1000) 60 }}
      initContainers:
        - name: assets
          {{- include "corral.image" . | nindent 10 }}
          command: [/opt/corral/deploy/image/unpack-assets]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # To give each file its owner, mode and attributes, and to make the base image's devices.
            capabilities: { drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP] }
          env:
            - { name: CORRAL_ASSETS_DIR, value: {{ quote $assets }} }
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            - { name: assets, mountPath: {{ quote $assets }} }
      containers:
        - name: worker
          {{- include "corral.image" . | nindent 10 }}
          command: [tini, --, /opt/corral/deploy/image/run-worker]
          securityContext: { privileged: true }
          # The default would make a file in the node's /dev.
          terminationMessagePath: /run/termination-log
          env:
            - { name: CORRAL_HOME, value: {{ quote $home }} }
            - { name: CORRAL_ASSETS_DIR, value: {{ quote $assets }} }
            - { name: CORRAL_CLUSTER_NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: CORRAL_S3_URL, value: {{ required "Set s3.url to the address of an S3-compatible store." .Values.s3.url | quote }} }
            - { name: CORRAL_S3_BUCKET, value: {{ quote .Values.s3.bucket }} }
            - { name: CORRAL_S3_REGION, value: {{ quote .Values.s3.region }} }
            - name: CORRAL_S3_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: {{ quote $keys }}, key: {{ quote .Values.s3.accessKeyKey }} } }
            - name: CORRAL_S3_SECRET
              valueFrom: { secretKeyRef: { name: {{ quote $keys }}, key: {{ quote .Values.s3.secretKey }} } }
            {{- range .Values.worker.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: worker, containerPort: 7080 }
          # No liveness probe: restarting the container would kill every sandbox on the node.
          readinessProbe:
            tcpSocket: { port: worker }
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            - { name: home, mountPath: {{ quote $home }} }
            - { name: assets, mountPath: {{ quote $assets }} }
            # A container's own /dev lacks the loop devices that are made after it has started.
            - { name: dev, mountPath: /dev }
            - { name: config, mountPath: {{ printf "%s/config.toml" $home | quote }}, subPath: config.toml, readOnly: true }
            - { name: secrets, mountPath: /etc/corral/secrets, readOnly: true }
            {{- range .Values.worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: home, hostPath: { path: {{ quote $home }}, type: DirectoryOrCreate } }
        - { name: assets, hostPath: { path: {{ quote $assets }}, type: DirectoryOrCreate } }
        - { name: dev, hostPath: { path: /dev, type: Directory } }
        - { name: config, configMap: { name: {{ $name }} } }
        - { name: secrets, secret: { secretName: {{ .Values.secretsName }}-worker, defaultMode: 0400 } }
        {{- range .Values.worker.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-worker
  labels: {{- include "corral.labels" $worker | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "corral.selector" $worker | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "corral.selector" (list . "api") | nindent 14 }}
      ports:
        - { port: worker, protocol: TCP }
{{- end }}
