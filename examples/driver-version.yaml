# Pins the driver of a pool whose hosts have none. A change of version rolls through it; see `gpuwright preview -f` first.
apiVersion: gpuwright.io/v1alpha1
kind: GPUPolicy
metadata:
  name: training
spec:
  nodeSelector:
    matchLabels: {pool: training}
  driver:
    version: "595.91.07"
  maintenance:
    maxUnavailable: 25%
    drain: Wait
