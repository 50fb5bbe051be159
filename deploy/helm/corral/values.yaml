# docs/kubernetes.md explains these.

image:
  # Required: where you pushed what the Dockerfile built.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The NAME of `corral cluster secrets --name NAME`.
secretsName: corral

database:
  # Required: an existing Secret that holds a postgres:// URL.
  secretName: ""
  urlKey: url

s3:
  # Required.
  url: ""
  bucket: corral
  region: us-east-1
  # Required: an existing Secret that holds the two keys.
  secretName: ""
  accessKeyKey: access_key
  secretKey: secret

# The config.toml of both roles, such as {pool: {size: 8}}. It is kept in a ConfigMap: give secrets through `env`.
settings:
  # Longer than on one machine, since the other replicas serve meanwhile.
  shutdown_grace_ms: 30000

service:
  type: ClusterIP
  port: 7070
  previewsPort: 7071
  annotations: {}

api:
  replicas: 2
  # How long a replica that is to stop goes on serving, while it is taken out of the Service.
  preStopSeconds: 5
  resources:
    requests: { cpu: 250m, memory: 256Mi }
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

worker:
  # Folders of each node, at the same paths in the pod. The home defaults to /var/lib/corral-homes/NAMESPACE/RELEASE.
  homePath: ""
  assetsPath: /var/lib/corral
  # These cover the worker and all its sandboxes together.
  resources:
    requests: { cpu: 500m, memory: 1Gi }
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

networkPolicy:
  enabled: true
