# Twelve short GPU pods, of which four wait or run at a time. The first that fails would fail the Job.
apiVersion: batch/v1
kind: Job
metadata:
  name: queue
spec:
  completions: 12
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: debian:stable-slim
          command: [sh, -c, "nvidia-smi -L && sleep 2"]
          resources:
            limits:
              nvidia.com/gpu: 1
