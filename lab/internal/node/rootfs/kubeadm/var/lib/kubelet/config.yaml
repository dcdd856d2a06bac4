apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509:
    clientCAFile: /etc/kubernetes/pki/ca.crt
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: {{.Spec.CgroupDriver}}
{{- if ge .Kubernetes.Minor 35}}
failCgroupV1: false
{{- end}}
resolvConf: ""
# The kernel, its swap and the disk are the host's: change nothing there, and do not react to it.
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: "0%"
