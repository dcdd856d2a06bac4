# Keeps the first card of each workstation for its display.
apiVersion: gpuwright.io/v1alpha1
kind: GPUPolicy
metadata:
  name: workstations
spec:
  nodeSelector:
    matchLabels: {pool: workstations}
  gpus:
    - match: {indices: [0]}
      hidden: true
