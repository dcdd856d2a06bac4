package nodeimages

// ImportCommands each take an archive of images as their last argument.
var ImportCommands = []string{"ctr -n k8s.io images import", "k3s ctr images import", "microk8s ctr image import", "kind load image-archive"}
