# Two GPU pools, with CPUs as overflow. The capacities are examples: put in your own from `portavox bench`.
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
    connections: 96
    nodeSelector: {accelerator: mi300x}
  - name: h100
    image: registry.example.com/portavox:cuda
    deviceResource: nvidia.com/gpu
    precision: bf16
    replicas: 4
    capacity: 2000
    connections: 96
    nodeSelector: {accelerator: h100}
  - name: cpu
    image: registry.example.com/portavox:cpu
    replicas: 4
    capacity: 25
    connections: 8
    resources:
      limits: {cpu: 2}
