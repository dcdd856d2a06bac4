{{template "kubelet-config" .}}
volumePluginDir: /home/kubernetes/flexvolume
