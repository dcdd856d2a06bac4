{{template "kubelet-config" .}}
