package standin

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"

	"golang.org/x/sync/errgroup"
)

const (
	rancherState  = "/run/k3s/containerd"
	rancherSocket = rancherState + "/containerd.sock"
)

//go:embed templates
var baseTemplates embed.FS

// rancher is the agent that k3s and RKE2 share.
type rancher struct {
	dataDir string
	// embeddedKubelet is the kubelet of k3s, whose end is the agent's. RKE2's is a program of its own, which it restarts.
	embeddedKubelet *child
}

var (
	k3s = rancher{
		dataDir:         "/var/lib/rancher/k3s",
		embeddedKubelet: &child{path: "/var/lib/rancher/k3s/data/current/bin/k3s-agent", title: "/usr/local/bin/k3s agent"},
	}
	rke2 = rancher{dataDir: "/var/lib/rancher/rke2"}
)

// nvidiaRuntimes are the programs that the agent looks for, by the handler that it adds for each.
var nvidiaRuntimes = map[string]string{
	"nvidia":              "nvidia-container-runtime",
	"nvidia-experimental": "nvidia-container-runtime-experimental",
	"nvidia-cdi":          "nvidia-container-runtime.cdi",
}

type extraRuntime struct{ RuntimeType, BinaryName string }

// templateData has, under the real names, the part of a template's data that the lab knows.
type templateData struct {
	NodeConfig struct {
		DefaultRuntime string
		AgentConfig    struct{ PauseImage, Snapshotter string }
		Containerd     struct{ Address, Root, State, Registry string }
	}
	SystemdCgroup bool
	// DropInParent is the directory that holds those of drop-ins, and empty in releases that have none.
	DropInParent  string
	ExtraRuntimes map[string]extraRuntime
}

func (r rancher) run(ctx context.Context, settings Settings) error {
	if err := os.Setenv("PATH", r.dataDir+"/bin:"+r.dataDir+"/data/current/bin:/usr/local/nvidia/toolkit:"+os.Getenv("PATH")); err != nil {
		return err
	}
	config, err := r.render(settings, findRuntimes())
	if err != nil {
		return err
	}
	configFile := filepath.Join(r.configDir(), "config.toml")
	if err := os.WriteFile(configFile, []byte(config), 0o644); err != nil {
		return err
	}
	containerd := child{path: "containerd", args: []string{"-c", configFile}}
	if !settings.Containerd2 { // Later releases leave these to the template.
		containerd.args = append(containerd.args, "-a", rancherSocket, "--state", rancherState, "--root", r.containerdRoot())
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return containerd.run(ctx) })
	group.Go(func() error {
		if err := awaitSocket(ctx, rancherSocket); err != nil {
			return err
		}
		args := append([]string{"--config-dir=" + r.dataDir + "/agent/etc/kubelet.conf.d"}, settings.KubeletFlags...)
		if r.embeddedKubelet == nil {
			return child{path: "kubelet", args: args}.keepRunning(ctx)
		}
		kubelet := *r.embeddedKubelet
		kubelet.args = args
		return kubelet.run(ctx)
	})
	return group.Wait()
}

func (r rancher) configDir() string      { return r.dataDir + "/agent/etc/containerd" }
func (r rancher) containerdRoot() string { return r.dataDir + "/agent/containerd" }

func findRuntimes() map[string]extraRuntime {
	found := map[string]extraRuntime{}
	for handler, program := range nvidiaRuntimes {
		if path, err := exec.LookPath(program); err == nil {
			found[handler] = extraRuntime{RuntimeType: "io.containerd.runc.v2", BinaryName: path}
		}
	}
	return found
}

// render returns containerd's whole configuration. An administrator's template has of the base only what it calls for.
func (r rancher) render(settings Settings, runtimes map[string]extraRuntime) (string, error) {
	if _, found := runtimes[settings.DefaultRuntime]; !found && settings.DefaultRuntime != "" {
		return "", fmt.Errorf("default runtime %s was not found", settings.DefaultRuntime)
	}
	name, text, err := r.pickTemplate(settings.Containerd2)
	if err != nil {
		return "", err
	}
	base, err := baseTemplates.ReadFile("templates/" + name)
	if err != nil {
		return "", err
	}
	tmpl, err := template.New(name).Parse(text)
	if err != nil {
		return "", err
	}
	if _, err := tmpl.New("base").Parse(string(base)); err != nil {
		return "", err
	}

	data := templateData{SystemdCgroup: settings.SystemdCgroup, ExtraRuntimes: runtimes}
	if settings.KubernetesMinor >= 36 {
		data.DropInParent = r.configDir()
	}
	node := &data.NodeConfig
	node.DefaultRuntime = settings.DefaultRuntime
	node.AgentConfig.PauseImage, node.AgentConfig.Snapshotter = settings.PauseImage, "overlayfs"
	node.Containerd.Address, node.Containerd.State = rancherSocket, rancherState
	node.Containerd.Root, node.Containerd.Registry = r.containerdRoot(), r.configDir()+"/certs.d"
	var config strings.Builder
	err = tmpl.Execute(&config, data)
	return config.String(), err
}

// pickTemplate returns the first template that exists, or else one that calls the newest base. The name decides the base.
func (r rancher) pickTemplate(containerd2 bool) (name, text string, err error) {
	names := []string{"config-v3.toml.tmpl", "config.toml.tmpl"}
	if !containerd2 {
		names = names[1:]
	}
	for _, name := range names {
		if text, err := os.ReadFile(filepath.Join(r.configDir(), name)); !errors.Is(err, fs.ErrNotExist) {
			return name, string(text), err
		}
	}
	return names[0], `{{ template "base" . }}`, nil
}
