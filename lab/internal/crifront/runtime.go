package crifront

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Runtime is how a runtime differs from containerd.
type Runtime struct {
	name, version string
	// handlers are those that a pod may name. All of them end in the backend's default.
	handlers []string
	// unknownHandler is the refusal of any other, with a verb for its name.
	unknownHandler string
	listsHandlers  bool
	features       *cri.RuntimeFeatures
	// config is all that a verbose status shows.
	config   map[string]any
	dropsCDI bool
}

// CRIO returns the CRI-O that goes with a minor release of Kubernetes.
func CRIO(minor int, pauseImage string) Runtime {
	r := Runtime{
		name: "cri-o", version: fmt.Sprintf("1.%d.0", minor),
		handlers: []string{"crun", "runc"}, listsHandlers: true,
		unknownHandler: "failed to find runtime handler %s from runtime list map[crun runc]",
		config:         map[string]any{"sandboxImage": pauseImage},
	}
	if minor >= 31 {
		r.features = &cri.RuntimeFeatures{SupplementalGroupsPolicy: true}
	}
	if minor >= 33 {
		runtimes := map[string]any{}
		for _, name := range r.handlers {
			runtimes[name] = map[string]any{"RuntimePath": "/usr/bin/" + name, "RuntimeType": "oci", "RuntimeRoot": "/run/" + name}
		}
		r.config["crio"] = map[string]any{
			"CDISpecDirs":    []string{"/etc/cdi", "/var/run/cdi"},
			"DefaultRuntime": "crun",
			"HooksDir":       []string{"/etc/containers/oci/hooks.d", "/run/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"},
			"Runtimes":       runtimes,
			"SELinux":        false, // OpenShift has it on, but the lab's kernel enforces nothing.
		}
	}
	return r
}

// CRIDockerd returns cri-dockerd 0.4.3 before a Docker that has these runtimes besides its own.
func CRIDockerd(pauseImage string, runtimes []string) Runtime {
	return Runtime{
		name: "docker", version: "28.5.2",
		// The handler docker means Docker's default runtime.
		handlers:       append([]string{"docker", "runc", "io.containerd.runc.v2"}, runtimes...),
		unknownHandler: "failed to get sandbox runtime: no runtime for %q is configured",
		config:         map[string]any{"sandboxImage": pauseImage},
		dropsCDI:       true,
	}
}

func (r Runtime) editRequest(request any) error {
	switch request := request.(type) {
	case *cri.RunPodSandboxRequest:
		if handler := request.GetRuntimeHandler(); handler != "" && !slices.Contains(r.handlers, handler) {
			return fmt.Errorf(r.unknownHandler, handler)
		}
		request.RuntimeHandler = ""
	case *cri.PullImageRequest:
		if image := request.GetImage(); image != nil {
			image.RuntimeHandler = ""
		}
	case *cri.CreateContainerRequest:
		if config := request.GetConfig(); config != nil && r.dropsCDI {
			config.CDIDevices = nil
			maps.DeleteFunc(config.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "cdi.k8s.io/") })
		}
	}
	return nil
}

func (r Runtime) editResponse(response any) error {
	switch response := response.(type) {
	case *cri.VersionResponse:
		response.Version, response.RuntimeApiVersion = "0.1.0", "v1"
		response.RuntimeName, response.RuntimeVersion = r.name, r.version
	case *cri.StatusResponse:
		return r.editStatus(response)
	}
	return nil
}

func (r Runtime) editStatus(response *cri.StatusResponse) error {
	response.Status = &cri.RuntimeStatus{Conditions: slices.DeleteFunc(response.GetStatus().GetConditions(), func(c *cri.RuntimeCondition) bool {
		return c.GetType() != cri.RuntimeReady && c.GetType() != cri.NetworkReady
	})}
	response.Features, response.RuntimeHandlers = r.features, nil
	if r.listsHandlers {
		for _, name := range slices.Insert(slices.Clone(r.handlers), 1, "") { // The default, which is the first, is listed again at once, without a name.
			response.RuntimeHandlers = append(response.RuntimeHandlers, &cri.RuntimeHandler{
				Name: name, Features: &cri.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: true, UserNamespaces: true},
			})
		}
	}
	if len(response.GetInfo()) == 0 {
		return nil // The request was not verbose.
	}
	config, err := json.Marshal(r.config)
	response.Info = map[string]string{"config": string(config)}
	return err
}
