package cri

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// dockerDefault is the handler that cri-dockerd takes for Docker's default runtime, whichever that is.
const dockerDefault = "docker"

// learnHandlers fills in the handlers, from the runtime's configuration and from the names in its status.
func (r *Runtime) learnHandlers(root host.Root, config *runtimeConfig, named []string) {
	programs := map[string]string{}
	for _, name := range named {
		programs[name] = ""
	}
	delete(programs, "") // the default, a second time
	for name, handler := range config.Containerd.Runtimes {
		programs[name] = handler.Options.BinaryName
	}
	for name, handler := range config.CRIO.Runtimes {
		programs[name] = handler.RuntimePath
	}
	r.DefaultHandler = config.Containerd.DefaultRuntimeName + config.CRIO.DefaultRuntime
	if r.Name == "docker" {
		r.DefaultHandler = dockerDefault
		addDockerRuntimes(root, programs)
	} else if r.DefaultHandler == "" && len(programs) == 1 { // CRI-O names its default only from 1.33
		r.DefaultHandler = slices.Collect(maps.Keys(programs))[0]
	}

	r.Programs, r.SystemdCgroup = programs, config.Containerd.Runtimes[r.DefaultHandler].Options.SystemdCgroup
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		program := programs[name]
		nvidias := strings.HasPrefix(path.Base(program), "nvidia-container-runtime")
		if nvidias && name == r.DefaultHandler {
			r.NVIDIAHandler = name
		}
		// MicroK8s defines such a handler whether or not its program is there.
		if _, err := root.LookPath(path.Base(program)); !nvidias || err == nil || root.Exists(program) {
			r.Handlers = append(r.Handlers, name)
		}
	}
}

// addDockerRuntimes reads Docker's own file, of which cri-dockerd tells nothing.
func addDockerRuntimes(root host.Root, programs map[string]string) {
	var daemon struct {
		Default  string                           `json:"default-runtime"`
		Runtimes map[string]struct{ Path string } `json:"runtimes"`
	}
	content, _ := root.ReadFile("/etc/docker/daemon.json")
	_ = json.Unmarshal([]byte(strings.TrimPrefix(string(content), "\ufeff")), &daemon)
	programs["runc"], programs[dockerDefault] = "", daemon.Runtimes[daemon.Default].Path
	for name, runtime := range daemon.Runtimes {
		programs[name] = runtime.Path
	}
}

// NamespaceAnnotation is the key under which the runtime tells a handler a container's namespace, and that no pod can set.
// It is empty for a runtime that has none.
func (r *Runtime) NamespaceAnnotation() string {
	return map[string]string{Containerd: "io.kubernetes.cri.sandbox-namespace", CRIO: "io.kubernetes.pod.namespace"}[r.Name]
}
