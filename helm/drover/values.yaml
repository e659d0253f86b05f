image:
  # Where you pushed the image that docker/Dockerfile builds, or one that is built on it.
  repository: drover
  # Empty means the chart's appVersion. Quote a number, or use --set-string: YAML reads 1.10 as 1.1.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

# Replaces the prefix of every object's name.
fullnameOverride: ""

# Tasks, queues and resources in TOML, for the master and the workers: --set-file config=drover.toml.
# Empty means the image's own /etc/drover/drover.toml. A change restarts the pods.
# Workers refuse a key that only a master has, such as lease: give its flag in master.extraArgs.
config: ""

logFormat: json
# Running jobs get this long to finish when their pod is told to stop. The rest run again elsewhere.
drainGraceSeconds: 20
# From SIGTERM to SIGKILL for a job. A pod's grace period is the sum of the two, and 15 s more.
killGraceSeconds: 5
# A job from anyone but an admin is kept from its pod's secrets by Landlock. A node without that (gVisor,
# Linux before 5.13) runs no such command, unless this is true. `drover workers` shows which applies.
allowUnconfined: false

auth:
  # A Secret with the keys admin, submit, read and worker. Empty means that the chart makes one and
  # keeps it. Set this if you render without a cluster, as `helm template` and Argo CD do.
  existingSecret: ""

encryption:
  # A Secret whose encryption.key has the keys for jobs' environments, as `openssl rand -hex 32` makes
  # them. Empty means that the chart makes one and keeps it. With auth.existingSecret it makes none: a
  # master on SQLite then keeps a key on its volume, and replicas on PostgreSQL need this.
  existingSecret: ""

tls:
  # false sends tokens and jobs across the cluster in plaintext.
  enabled: true
  # A kubernetes.io/tls Secret, such as cert-manager's. Empty means that the chart makes a CA and a
  # certificate for ten years, and keeps them. Set this too if you render without a cluster.
  existingSecret: ""
  # The key in existingSecret that holds its CA. Empty means that a public CA signed it.
  caKey: ca.crt
  # The name that workers expect in the certificate. Empty means SERVICE.NAMESPACE.svc.
  serverName: ""
  # More names or IP addresses for the chart's own certificate, beside the Service's and localhost.
  extraHosts: []
  mutual:
    # true lets in only callers that have a client certificate.
    enabled: false
    # What a certificate allows without a token: none, read, submit, worker or admin. Jobs can read
    # their worker's certificate, so they may do the same.
    scope: none
    # A Secret with the workers' tls.crt and tls.key, and in ca.crt the CAs of all client certificates.
    # Empty means that the chart's own CA signs one. Needed with tls.existingSecret.
    existingSecret: ""

postgresql:
  # postgresql://USER@HOST/DATABASE, without the password. The jobs are then kept there and not on a
  # volume, and the master may have replicas. Empty means SQLite.
  uri: ""
  # The Secret that has the password, and its key there.
  existingSecret: ""
  passwordKey: password
  # For one upgrade, with master.replicas at 0: copy the jobs from the volume into the database.
  # From then on no master starts on that volume, and a second copy fails.
  copyFromVolume: false

master:
  # 0 stops it. More than 1 needs postgresql.uri, and brings a disruption budget.
  replicas: 1
  # Jobs that run in the master's own pod.
  slots: 0
  persistence:
    # false keeps the jobs in an emptyDir, so they are lost with the pod.
    enabled: true
    existingClaim: ""
    # Empty means the cluster's default. It must be a block device or a local disk, never NFS.
    storageClass: ""
    accessMode: ReadWriteOnce
    # Unless you set max_size, the store's cap follows the size of the volume.
    size: 10Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

worker:
  replicas: 2
  # The CPUs that each worker offers. A job takes one, unless it asks otherwise.
  # null means its CPU limit, or else its node's CPUs.
  slots: 2
  # What jobs can ask for with --worker-label. The values are strings, so quote "true" and "12".
  labels: {}
  # Jobs may reserve the memory of limits.memory, and the GPUs of limits."nvidia.com/gpu". Without a memory
  # limit each worker offers all of its node's, so set one if jobs use --memory.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    # In percent of the CPU request. null leaves only extraMetrics.
    targetCPUUtilization: 75
    extraMetrics: []
    behavior: {}
  disruptionBudget:
    enabled: false
    maxUnavailable: 1
  extraArgs: []
  extraEnv: []
  # The data that your jobs work on. A mount at /work or /tmp takes the place of the emptyDir there.
  # /tmp holds jobs' scratch folders and their spooled output.
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# It asks /healthz, which a dead watchdog fails and a hung job does not.
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
  terminationGracePeriodSeconds: 10

# These two meet the "restricted" Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# An account of yours, for jobs that need a cloud identity. No API token is mounted either way.
serviceAccountName: ""

service:
  type: ClusterIP
  port: 7400
  # SingleStack, PreferDualStack or RequireDualStack. Empty means the cluster's first family, IPv4 or IPv6.
  ipFamilyPolicy: ""
  annotations: {}

# A route for a Gateway of the Gateway API: a GRPCRoute or, with tls.mutual.enabled, a TLSRoute for a
# listener in Passthrough mode.
gateway:
  enabled: false
  # The Gateways, such as [{name: public, namespace: gateways, sectionName: https}].
  parentRefs: []
  host: ""
  # With tls.existingSecret, a ConfigMap whose ca.crt lets the Gateway check that certificate.
  # Not needed if tls.caKey is empty.
  caConfigMap: ""
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # The certificate for host. Empty means the controller's default.
  tlsSecret: ""
  # Over the chart's own, which set up ingress-nginx for gRPC. Another controller needs its own here.
  annotations: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the API, beside the release's own pods. A Gateway or an
  # Ingress needs its proxies here, and a NodePort or LoadBalancer Service its callers.
  clients: []
  # Peers that may reach the metrics. A ServiceMonitor needs its Prometheus here.
  scrapers: []

# These two need the Prometheus Operator. Its selectors decide which labels they need.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with the dashboard, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
