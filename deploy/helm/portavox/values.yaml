# Every pool serves this model: a Hugging Face id, parakeet, jasper, starter, or a path under /models.
model: parakeet

# An existing Secret whose entry `key` holds the API keys, one a line. With no name, the API is open.
apiKeys:
  secretName: ""
  key: keys

# Each pool needs a name and an image, and may override anything in poolDefaults.
# See ../example-values.yaml for MI300X, H100 and CPU pools together.
pools:
  - name: cpu
    image: portavox:cpu

poolDefaults:
  replicas: 1
  # The resource of which each pod gets one: amd.com/gpu, nvidia.com/gpu, gpu.intel.com/i915, gpu.intel.com/xe.
  deviceResource: ""
  precision: auto
  # One pod's RTFx from `portavox bench`. The gateway shares work in proportion to it.
  capacity: 1
  # Uploads that each gateway gives one pod at a time. Beyond that the pod is full. Unset, it is 64, or
  # 256 with a device: two gateways then fill the batches of a large GPU. Keep it to 128 under 14 GiB.
  connections: null
  # An overflow pool works only while the others are full or down. Unset, that is every pool with no device.
  overflow: null
  # A GPU pod decodes on these cores. Compressed audio needs more of them to keep a large GPU busy.
  resources:
    requests: {cpu: 2, memory: 8Gi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  topologySpreadConstraints: []
  runtimeClassName: ""
  priorityClassName: ""
  # AMD and Intel: the ids of the node's groups that own /dev/kfd and /dev/dri/renderD*. Pods are not root.
  supplementalGroups: []
  podAnnotations: {}
  # Any other setting, as a container's env and envFrom.
  env: []
  envFrom: []
  # Each may be any volume source, such as {persistentVolumeClaim: {claimName: models}}. Unset, it is an emptyDir.
  volumes:
    models: null
    spool: null
    miopen: null
  # Time to download, check and warm up the model.
  startupSeconds: 1800
  # Time to finish accepted work after a pod is told to stop.
  drainSeconds: 600
  maxUnavailable: 1
  # Needs KEDA, keda.prometheusAddress and monitoring.serviceMonitor. `replicas` is then ignored, and a
  # running pool drops to minReplicas.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 8
    # The waiting audio for each pod that KEDA aims at. Unset, it is 60, or 600 with a device, where a batch's
    # worth gathers while the last one runs.
    waitingAudioSeconds: null
    # Replaces the query, which expects the labels that the ServiceMonitor gives.
    query: ""

gateway:
  image: haproxy:3.2.22
  replicas: 2
  drainSeconds: 600
  # The addresses or networks of an Ingress in front, whose X-Forwarded-For then names the client.
  trustedProxies: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  service:
    type: ClusterIP
    port: 8000
    annotations: {}

# A port for Home Assistant, with a Service of its own. Wyoming has no keys.
wyoming:
  enabled: false
  # The addresses or networks that may use it. If it is empty anyone may, so it is required with apiKeys.
  allow: []
  # The pool that serves it. If it is empty any pod may, because Wyoming does not go through the gateway.
  pool: ""
  service:
    type: ClusterIP
    port: 10300
    annotations: {}

keda:
  prometheusAddress: ""

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  # The labels by which your Prometheus selects them, often {release: ...}.
  labels: {}

imagePullPolicy: IfNotPresent
imagePullSecrets: []
clusterDomain: cluster.local
