package distro

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRecognition(t *testing.T) {
	for _, test := range []struct{ want, label, kubelet, os, provider string }{
		{want: "rke2", kubelet: "v1.30.2+rke2r1"},
		{want: "k3s", kubelet: "v1.32.2+k3s1"},
		{want: "canonical", label: "k8sd.io/role"},
		{want: "kind", provider: "kind://docker/kind/kind-worker"},
		{want: "minikube", label: "minikube.k8s.io/name"},
		{want: "gke", label: "cloud.google.com/gke-accelerator"},
		{want: "eks", kubelet: "v1.31.0-eks-a737599"},
		{want: "bottlerocket", kubelet: "v1.31.0-eks-a737599", os: "Bottlerocket OS 1.26.0 (aws-k8s-1.31-nvidia)"},
		{want: "aks", label: "kubernetes.azure.com/agentpool"},
		{want: "", label: "pool", kubelet: "v1.34.3", os: "Ubuntu 24.04", provider: "aws:///i-1"},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: test.provider}}
		node.Labels = map[string]string{test.label: ""}
		node.Status.NodeInfo = corev1.NodeSystemInfo{KubeletVersion: test.kubelet, OSImage: test.os}
		if got := OfNode(node, nil); got != test.want {
			t.Errorf("%+v is taken for %q", test, got)
		}
	}
	// kind and minikube are made with kubeadm.
	kind := func(path string) bool { return path == "/kind/version" || path == "/var/lib/kubelet/kubeadm-flags.env" }
	if got := OfHost(kind, "debian"); got != "kind" {
		t.Errorf("kind is taken for %q", got)
	}
}
