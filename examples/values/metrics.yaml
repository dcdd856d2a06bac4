# Only the names of dcgm-exporter 4.9.0 and later, and each pod's team on the series of its GPU.
metrics:
  names: new
  podLabels: [team]
