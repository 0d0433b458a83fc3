image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What is tested: the images that your jobs run. A new image under the same name is an upgrade.
# Each may also have:
#   path: /opt/venv          the libraries, if the image's `python` and loader do not lead to them
#   env: {NAME: value}       what jobs or the image's entrypoint would set
#   imagePullPolicy, resources, securityContext
stacks:
  - name: cuda
    image: docker.io/nvidia/cuda:12.9.1-cudnn-runtime-ubuntu24.04

# How those containers get the GPUs and the driver, without asking the scheduler.
#   runtime      unprivileged, from NVIDIA's container runtime
#   nri          unprivileged, from the GPU Operator's NRI plugin
#   privileged   as root, from the node itself: for GKE and for MIG
stackAccess: runtime
# For `runtime`. Empty where NVIDIA's runtime is the default and has no class.
runtimeClassName: nvidia

agent:
  # Flags of `gpuvitals agent`, as in {suite: quick, interval: 2h}. A list repeats its flag.
  settings: {}
  env: []
  # Keeps the condition GPUUnhealthy on each node.
  nodeCondition: false
  # Serves each GPU's readings at :7462/metrics, to any pod, for the node dashboard.
  metrics: false
  # Tells jobs from tests by process id, rather than by counting.
  hostPID: false
  # On the node. The spool and the node's key are kept in stateDir.
  stateDir: /var/lib/gpuvitals
  kubeletDir: /var/lib/kubelet
  # nvidia.com/gpu.present=true if empty.
  nodeSelector: {}
  # A tainted node is the one that most needs testing.
  tolerations:
    - operator: Exists
  affinity: {}
  priorityClassName: ""
  # How many nodes get a new image at a time.
  maxUnavailable: 10%
  resources:
    requests: {cpu: 10m, memory: 64Mi}

collector:
  # Flags of `gpuvitals collector`, as in {retain: 90days}.
  settings: {}
  env: []
  # More than one takes a database.
  replicas: 1
  database:
    # A Secret with a postgres:// URL under `key`. If empty, SQLite on a volume. Its other keys are
    # files for the URL to name, as in sslrootcert=/etc/gpuvitals/database/ca.crt.
    secret: ""
    key: url
  # It outlasts `helm uninstall`.
  volume:
    size: 20Gi
    storageClassName: ""
  serviceType: ClusterIP
  nodeSelector: {}
  tolerations: []
  affinity: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}

monitoring:
  # These are made only where the Prometheus Operator is installed. With agent.metrics, the first
  # comes with a PodMonitor.
  serviceMonitor: true
  alertRules: true
  # Where your copy of the docs folder is on the web, for the runbook_url of each alert.
  manualUrl: ""
  # What your Prometheus selects them by, as in {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap for Grafana's dashboard loader.
  dashboards: true
  dashboardLabels:
    grafana_dashboard: "1"
