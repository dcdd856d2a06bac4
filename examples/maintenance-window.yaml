# Disrupts a pool's nodes only on Saturday nights, two at a time, and gives each GPU pod two hours to end first.
apiVersion: gpuwright.io/v1alpha1
kind: GPUPolicy
metadata:
  name: weekends
spec:
  nodeSelector:
    matchLabels: {pool: research}
  maintenance:
    windows:
      - {schedule: "0 22 * * 6", duration: 8h, timeZone: Europe/Berlin}
    maxUnavailable: 2
    evictAfter: 2h
    drainTimeout: 3h
    spareBarePods: true
