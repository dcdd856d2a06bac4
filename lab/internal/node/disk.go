package node

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/images"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/pki"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// rootfs holds templates of a node's files: those under common, and those under the name of its distribution.
// Every service among them is enabled.
//
//go:embed rootfs
var rootfs embed.FS

// distroPaths says where a distribution keeps the files that are not templates.
type distroPaths struct {
	kubeletKubeconfig, clusterCA, staticPods, registryHosts, cniPlugins string
}

var distros = map[spec.Distro]distroPaths{
	spec.Kubeadm: {
		kubeletKubeconfig: "etc/kubernetes/kubelet.conf",
		clusterCA:         "etc/kubernetes/pki/ca.crt",
		staticPods:        "etc/kubernetes/manifests",
		registryHosts:     "etc/containerd/certs.d",
		cniPlugins:        "opt/cni/bin",
	},
}

// maskedUnits would act on the host's kernel, or wait for what a node does not have.
var maskedUnits = []string{
	"systemd-sysctl.service", "systemd-modules-load.service", "systemd-binfmt.service", "systemd-random-seed.service",
	"systemd-pstore.service", "systemd-remount-fs.service", "systemd-timesyncd.service",
	"systemd-networkd.service", "systemd-firstboot.service", "systemd-repart.service", "systemd-journald-audit.socket",
	"getty.target", "console-getty.service", "timers.target", "modprobe@.service",
	"proc-sys-fs-binfmt_misc.automount", "proc-sys-fs-binfmt_misc.mount", "dev-hugepages.mount",
	"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-kernel-config.mount", "sys-fs-fuse-connections.mount",
}

// Create makes the node's disk and hardware, with credentials from the cluster's authority.
func (n Node) Create(ctx context.Context, ca pki.Authority) error {
	dir := files.NewTree(n.Dir)
	for _, name := range []string{upperDir, workDir, rootDir} {
		dir.Dir(name, 0o755)
	}
	if err := dir.Err(); err != nil {
		return err
	}
	// First, so that a node that is half made can be found and removed.
	if err := files.WriteJSON(n.path(nodeFile), n); err != nil {
		return err
	}
	copyVar := exec.CommandContext(ctx, "cp", "--archive", filepath.Join(n.Parts.Base, "var"), n.path(varDir))
	if output, err := copyVar.CombinedOutput(); err != nil {
		return fmt.Errorf("copy /var: %w: %s", err, output)
	}
	if err := n.writeFiles(ca); err != nil {
		return err
	}
	return gpusim.Create(n.path(gpuDir), gpusim.Config{
		Name:       n.Spec.Name,
		Hardware:   n.Spec.GPUs,
		HostDriver: n.Spec.Driver == spec.DriverHost,
		Lib64:      n.Spec.OS.UsesLib64(),
		Artifacts:  n.Parts.GPUSim,
	})
}

func (n Node) writeFiles(ca pki.Authority) error {
	rendered, err := n.renderTemplates()
	if err != nil {
		return err
	}
	kubelet, err := ca.Kubeconfig(network.APIServer, "system:node:"+n.Spec.Name, "system:nodes")
	if err != nil {
		return err
	}
	proxy, err := ca.Kubeconfig(network.APIServer, "system:kube-proxy")
	if err != nil {
		return err
	}

	const units = "etc/systemd/system/"
	root, vars := files.NewTree(n.path(upperDir)), files.NewTree(n.path(varDir))
	for name, content := range rendered {
		if inVar, ok := strings.CutPrefix(name, "var/"); ok {
			vars.Write(inVar, content, 0o644)
		} else {
			root.Write(name, content, 0o644)
		}
		if path.Ext(name) == ".service" {
			root.Symlink(units+"multi-user.target.wants/"+path.Base(name), "/"+name)
		}
	}
	for _, unit := range maskedUnits {
		root.Symlink(units+unit, "/dev/null")
	}
	root.Symlink(units+"default.target", "/usr/lib/systemd/system/multi-user.target")
	root.Write("etc/machine-id", hex.EncodeToString(randomBytes(16))+"\n", 0o444)
	root.Write("usr/lib/os-release", n.Spec.OS.Release(), 0o644)
	root.Write("etc/kube-proxy/kubeconfig", proxy, 0o600)

	paths := distros[n.Spec.Distro]
	root.Write(paths.kubeletKubeconfig, kubelet, 0o600)
	root.Write(paths.clusterCA, ca.Cert, 0o644)
	root.Dir(paths.staticPods, 0o755)
	root.Write(path.Join(paths.registryHosts, network.Registry, "hosts.toml"),
		fmt.Sprintf("server = %[1]q\n\n[host.%[1]q]\n  capabilities = [\"pull\", \"resolve\"]\n", "http://"+network.Registry), 0o644)
	root.Symlink(paths.cniPlugins, "/usr/lib/cni")
	return errors.Join(root.Err(), vars.Err())
}

// renderTemplates returns the contents of files by their path in the node.
func (n Node) renderTemplates() (map[string]string, error) {
	data := struct {
		Node
		MachineRange, PodRange, ServiceRange, PauseImage string
	}{n, network.MachineRange, network.PodRange, network.ServiceRange, images.Pause}

	rendered := map[string]string{}
	for _, top := range []string{"rootfs/common", "rootfs/" + string(n.Spec.Distro)} {
		err := fs.WalkDir(rootfs, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			tmpl, err := template.ParseFS(rootfs, name)
			if err != nil {
				return err
			}
			var content strings.Builder
			if err := tmpl.Execute(&content, data); err != nil {
				return err
			}
			rendered[strings.TrimPrefix(name, top+"/")] = content.String()
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return rendered, nil
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}
