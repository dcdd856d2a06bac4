package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

// Run replaces this process with a command in the lab's network. It returns only if that fails.
func (l Lab) Run(args []string) error {
	s, err := l.running()
	if err != nil {
		return err
	}
	tools, err := toolsDir()
	if err != nil {
		return err
	}
	// In this process's own environment, because that is where LookPath looks.
	if err := os.Setenv("PATH", strings.Join([]string{tools, s.Parts.ClientDir(), os.Getenv("PATH")}, ":")); err != nil {
		return err
	}
	program, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	env := environment(os.Environ(),
		"KUBECONFIG="+l.controlPlane(s).Kubeconfig(),
		// Every lab has the same server address, so a shared discovery cache would mix them up.
		"KUBECACHEDIR="+l.path(controlPlaneDir, "kubectl-cache"),
		"LAB_REGISTRY="+network.Registry,
		"LAB_NAME="+l.name,
	)
	return s.Hub.Within(proc.Network, func() error {
		return fmt.Errorf("run %s: %w", program, syscall.Exec(program, args, env))
	})
}

// environment applies settings to inherited, and drops proxies, which cannot be reached from the lab's network.
func environment(inherited []string, settings ...string) []string {
	proxies := []string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"}
	kept := slices.DeleteFunc(slices.Clone(inherited), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(proxies, strings.ToLower(name)) ||
			slices.ContainsFunc(settings, func(setting string) bool { return strings.HasPrefix(setting, name+"=") })
	})
	return append(kept, settings...)
}
