# A pod with one GPU. It needs no runtime class, and any image with glibc will do.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-pod
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        limits:
          nvidia.com/gpu: 1
