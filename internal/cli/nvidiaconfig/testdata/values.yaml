nfd: {enabled: false}
psp: {enabled: false}
operator:
  defaultRuntime: containerd
  tolerations:
    - {key: infra, operator: Exists}
mig: {strategy: mixed}
hostPaths: {kubeletRootDir: /data/kubelet}
toolkit:
  env:
    - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
driver:
  version: "570.10"
  repository: registry.example.com/nvidia
  imagePullSecrets: [login]
  kernelModuleType: open
  certConfig: {name: certificates}
  env:
    - {name: HTTP_PROXY, value: "http://proxy.example.com:3128"}
    - {name: HTTPS_PROXY, value: "http://me:hunter2@proxy.example.com:3128"}
  upgradePolicy: {maxParallelUpgrades: 12, maxUnavailable: 25%}
dcgmExporter:
  serviceMonitor:
    interval: 30s
    additionalLabels: {release: prometheus}
devicePlugin:
  env:
    - {name: DP_DISABLE_HEALTHCHECKS, value: "109,48"}
  config:
    create: true
    name: plugin
    default: four
    data:
      four: |
        version: v1
        sharing:
          timeSlicing:
            renameByDefault: true
            resources:
              - {name: nvidia.com/gpu, replicas: 4}
              - {name: nvidia.com/mig-1g.10gb, replicas: 2}
      whole: |
        version: v1
migManager:
  config:
    create: true
    name: layouts
    data:
      config.yaml: |
        version: v1
        mig-configs:
          all-disabled:
            - {devices: all, mig-enabled: false}
          one-card:
            - {devices: all, mig-enabled: false}
            - {devices: [0], device-filter: "0x233010DE", mig-enabled: true, mig-devices: {2g.20gb: 2, 3g.40gb: 1}}
