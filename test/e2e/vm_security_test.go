//go:build e2e && vm

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const (
	appArmor = "apparmor"
	seLinux  = "selinux"
)

// securityModule returns the one that the kernel runs.
func securityModule(t *testing.T) string {
	t.Helper()
	active := strings.Split(run(t, "cat", "/sys/kernel/security/lsm"), ",")
	i := slices.IndexFunc(active, func(module string) bool { return module == appArmor || module == seLinux })
	if i < 0 {
		t.Fatalf("the kernel runs only %v", active)
	}
	return active[i]
}

// wantConfined checks that a pod runs under the runtime's default profile or type, and that the kernel enforces it.
func wantConfined(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	label := in(t, pod, "cat /proc/1/attr/current")
	if securityModule(t) == appArmor {
		wantText(t, label, "cri-containerd.apparmor.d (enforce)")
		return
	}
	wantText(t, label, ":container_t:s0:c")
	wantText(t, run(t, "getenforce"), "Enforcing")
}
