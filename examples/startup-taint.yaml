# For an autoscaled pool whose nodes are created with this taint: it goes once their GPUs are ready.
apiVersion: gpuwright.io/v1alpha1
kind: GPUPolicy
metadata:
  name: autoscaled
spec:
  startupTaint: example.com/gpu-not-ready
