{{template "kubelet-config-with-endpoint" .}}
