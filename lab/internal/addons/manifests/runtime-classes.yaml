# k3s and RKE2 ship these whether or not a node has the handlers.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia}
handler: nvidia
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia-experimental}
handler: nvidia-experimental
