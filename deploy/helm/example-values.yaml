# Two GPU pools, with CPUs as overflow. Put in your own images, node labels, group id and capacities.
# The capacities here are made up: `portavox bench` gives yours.
model: parakeet

apiKeys:
  secretName: portavox-keys

pools:
  - name: mi300x
    image: registry.example.com/portavox:rocm
    deviceResource: amd.com/gpu
    precision: bf16
    replicas: 8
    capacity: 2500
    nodeSelector: {accelerator: mi300x}
    # What `stat -c %g /dev/kfd /dev/dri/renderD128` prints on these nodes. Without it the GPU cannot be opened.
    supplementalGroups: [110]
  - name: h100
    image: registry.example.com/portavox:cuda
    deviceResource: nvidia.com/gpu
    precision: bf16
    replicas: 4
    capacity: 2000
    nodeSelector: {accelerator: h100}
  - name: cpu
    image: registry.example.com/portavox:cpu
    replicas: 4
    capacity: 25
    connections: 8
    resources:
      limits: {cpu: 2}
