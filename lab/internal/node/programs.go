package node

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/images"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
	"github.com/gpuwright/gpuwright/lab/internal/standin"
)

// preparePrograms makes the mount points of the layout's programs. They are mounts, so that nodes share one copy,
// and not links, so that a process has its distribution's path in /proc.
func (n Node) preparePrograms(d disk) error {
	programs := n.layout().programs
	for target := range programs {
		d.write(target, "", 0o755)
	}
	for _, source := range slices.Compact(slices.Sorted(maps.Values(programs))) {
		switch {
		case source == standIn:
			if err := n.installStandIn(d); err != nil {
				return err
			}
		case programs[source] == "":
			d.root.Whiteout(source)
		}
	}
	return nil
}

// installStandIn keeps a copy of this program, whose own file may be rebuilt before the next boot.
func (n Node) installStandIn(d disk) error {
	dir := files.NewTree(n.Dir)
	dir.Install(standInFile, proc.Self)
	d.root.Dir(standin.Dir, 0o755)
	settings := standin.Settings{
		KubernetesMinor: n.Kubernetes.Minor,
		KubeletFlags:    n.kubeletFlags(),
		Containerd2:     n.Spec.Containerd == spec.Containerd2,
		SystemdCgroup:   n.Spec.CgroupDriver == spec.CgroupSystemd,
		PauseImage:      images.Pause,
	}
	if n.Spec.DefaultRuntime == spec.RuntimeNVIDIA {
		settings.DefaultRuntime = string(spec.RuntimeNVIDIA)
	}
	return errors.Join(dir.Err(), files.WriteJSON(filepath.Join(n.path(upperDir), standin.SettingsFile), settings))
}

func (n Node) mountPrograms(m *mounter) {
	for target, program := range n.layout().programs {
		source, err := n.findProgram(program)
		m.err = errors.Join(m.err, err)
		m.bind(source, target)
		m.makeReadOnly(target)
	}
}

// findProgram returns the host's path of a program.
func (n Node) findProgram(program string) (string, error) {
	if program == standIn {
		return n.path(standInFile), nil
	}
	for _, layer := range n.Parts.NodeLayers(n.Spec.Containerd) {
		if _, err := os.Stat(layer + program); err == nil {
			return layer + program, nil
		}
	}
	return "", fmt.Errorf("the lab's cache has lost %s: take the lab down and up", program)
}
