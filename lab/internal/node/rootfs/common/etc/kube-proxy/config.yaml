apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: /etc/kube-proxy/kubeconfig
bindAddress: {{.Slot.IP}}
clusterCIDR: {{.PodRange}}
mode: nftables
{{- if lt .Kubernetes.Minor 31}}
featureGates:
  NFTablesProxyMode: true
{{- end}}
oomScoreAdj: 0
# The size of the connection table is a setting of the host.
conntrack:
  maxPerCore: 0
