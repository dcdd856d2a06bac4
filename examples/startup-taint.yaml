# For an autoscaled pool whose nodes are created with this taint: it goes once their GPUs are ready.
# cluster-autoscaler knows a startup taint by this prefix, and leaves it out when it plans a node.
apiVersion: gpuwright.io/v1alpha1
kind: GPUPolicy
metadata:
  name: autoscaled
spec:
  startupTaint: startup-taint.cluster-autoscaler.kubernetes.io/gpu-not-ready
