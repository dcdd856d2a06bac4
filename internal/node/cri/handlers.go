package cri

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// dockerDefault is the handler that cri-dockerd takes for Docker's default runtime, whichever that is.
const dockerDefault = "docker"

// crioPrograms is where CRI-O's own packages have conmon, crun and runc, off the PATH.
const crioPrograms = "/usr/libexec/crio/"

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
	} else if at := slices.Index(named, ""); r.Name == CRIO && r.DefaultHandler == "" && at > 0 {
		r.DefaultHandler = named[at-1] // before 1.33, CRI-O tells its default only by listing it twice in a row
	}
	if r.Monitor = config.CRIO.Runtimes[r.DefaultHandler].MonitorPath; r.Name == CRIO && r.Monitor == "" && root.Exists(crioPrograms+"conmon") {
		r.Monitor = crioPrograms + "conmon"
	}
	if told, known := config.CRIO.Runtimes[r.DefaultHandler]; known {
		r.StateDir = cmp.Or(told.RuntimeRoot, "/run/crun") // CRI-O's default, for runc too
	} else if r.Name == CRIO && r.DefaultHandler == "runc" {
		r.StateDir = "/run/runc" // as its packages have it
	} else if r.Name == CRIO {
		r.StateDir = "/run/crun"
	}

	r.Programs, r.SystemdCgroup = programs, config.Containerd.Runtimes[r.DefaultHandler].Options.SystemdCgroup
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		program := programs[name]
		nvidias := strings.HasPrefix(path.Base(program), "nvidia-container-runtime")
		if nvidias && name == r.DefaultHandler {
			r.NVIDIAHandler = name
		}
		// MicroK8s defines such a handler whether or not its program is there.
		if !nvidias || root.HasProgram(path.Base(program)) || root.Exists(program) {
			r.Handlers = append(r.Handlers, name)
		}
	}
}

// OCIRuntime returns the program of the default handler, or else of a stock one if the default only wraps another. It is empty if that is not known.
func (r *Runtime) OCIRuntime(root host.Root, isWrapper func(program string) bool) string {
	for _, name := range []string{r.DefaultHandler, "crun", "runc"} {
		program, defined := r.Programs[name]
		switch {
		case !defined || isWrapper(program) || strings.HasPrefix(path.Base(program), "nvidia-"):
		case program != "":
			return program
		case name != "crun" && name != "runc":
		case r.Name != CRIO:
			return "runc" // containerd's shim runs that, whatever the handler is called
		case root.Exists(crioPrograms + name):
			return crioPrograms + name
		default:
			return name
		}
	}
	return ""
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
