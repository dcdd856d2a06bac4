# Chart values: gpuwright install -f two-controllers.yaml
# A second controller stands by on another node, and a disruption budget keeps one of the two running.
controller:
  replicas: 2
  podLabels: {team: platform}
  podAnnotations: {sidecar.istio.io/inject: "false"}
agent:
  podLabels: {team: platform}
  podAnnotations: {sidecar.istio.io/inject: "false"}
