package gputest

import (
	"context"
	"fmt"
	"path"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// checkDriver reports the probe's `driver`: what every GPU container is given.
func checkDriver(_ context.Context, m *machine) {
	m.driver.verify("probe", errorOf(m.survey.Blocker))
	driver := m.survey.Driver
	if driver == nil {
		return
	}
	m.driver.note("version", "%s, CUDA %s, in %s", driver.Version, driver.CUDAVersion, driver.LibraryDir)

	var libraries, files, hooks []string
	for _, mount := range driver.Edits.Mounts {
		// Directories and versions vary between installs that work alike.
		if soname := driver.Sonames[mount.HostPath]; soname != "" {
			libraries = append(libraries, strings.ReplaceAll(soname, driver.Version, "VERSION"))
		} else {
			files = append(files, strings.ReplaceAll(path.Base(mount.HostPath), driver.Version, "VERSION"))
		}
	}
	for _, hook := range driver.Edits.Hooks {
		hooks = append(hooks, hook.Args[min(1, len(hook.Args)-1)])
	}
	m.driver.answer("libraries", libraries...)
	m.driver.answer("other files", files...)
	m.driver.answer("hooks", hooks...)
	m.driver.answer("device nodes", nodeKinds(driver.Edits)...)
}

// nodeKinds lists the device nodes, with N for their numbers.
func nodeKinds(edits cdi.ContainerEdits) (kinds []string) {
	for _, node := range edits.DeviceNodes {
		kind := strings.TrimRight(node.Path, "0123456789")
		if kind != node.Path {
			kind += "N"
		}
		kinds = append(kinds, kind)
	}
	return kinds
}

func errorOf(finding *v1alpha1.Finding) error {
	if finding == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", finding.Reason, finding.Evidence)
}
