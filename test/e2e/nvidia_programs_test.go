//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

var nvidiaProgram = flag.String("nvidia", "", "run no tests, and stand in for a program of NVIDIA's: cdi-plugin, envvar-plugin, host-plugin SOCKET, idle-plugin, or runtime BUNDLE")

const (
	nvidiaKind     = "k8s.device-plugin.nvidia.com/gpu"
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	// nvidiaGPUs is where the plugin leaves what it has found, for the runtime.
	nvidiaGPUs = "/run/nvidia/gpus.json"
)

// idleGPUs is how many devices the idle plugin makes up.
const idleGPUs = 7

func runNVIDIAProgram(name string) error {
	plugin := &nvidiaPlugin{kind: name, socket: nvidiaSocket, spec: &cdi.Spec{}}
	var err error
	switch name {
	case "runtime":
		return injectByVariable(path.Join(flag.Arg(0), "config.json"))
	case "idle-plugin":
		for i := range idleGPUs {
			plugin.spec.Devices = append(plugin.spec.Devices, cdi.Device{Name: fmt.Sprint("GPU-", i)})
		}
	case "host-plugin":
		plugin.socket = flag.Arg(0)
		plugin.spec, err = discoverGPUs("/")
	default:
		var root []byte
		if root, err = os.ReadFile("/run/nvidia/validations/driver-ready"); err != nil {
			return err
		}
		if plugin.spec, err = discoverGPUs(strings.TrimSpace(string(root))); err == nil {
			err = writeJSON(nvidiaGPUs, plugin.spec)
		}
		if err == nil && name == "cdi-plugin" {
			err = writeJSON("/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json", plugin.spec) // it is never removed
		}
	}
	if err != nil {
		return err
	}
	return plugin.serve()
}

func writeJSON(file string, value any) error {
	content, err := json.Marshal(value)
	return errors.Join(err, os.MkdirAll(path.Dir(file), 0o755), os.WriteFile(file, content, 0o644))
}

// discoverGPUs takes libraries and device nodes from the driver's root, which is the host's or the driver pod's.
func discoverGPUs(root string) (spec *cdi.Spec, err error) {
	node := func(name string) *cdi.DeviceNode {
		var stat unix.Stat_t
		err = errors.Join(err, unix.Stat(path.Join(root, name), &stat))
		return &cdi.DeviceNode{Path: name, HostPath: path.Join(root, name), Type: "c", Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev))}
	}
	spec = &cdi.Spec{Version: "0.5.0", Kind: nvidiaKind}
	spec.ContainerEdits.DeviceNodes = []*cdi.DeviceNode{node("/dev/nvidiactl"), node("/dev/nvidia-uvm")}
	for _, file := range []string{"/usr/bin/nvidia-smi", "/usr/lib/x86_64-linux-gnu/libcuda.so.1", "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"} {
		spec.ContainerEdits.Mounts = append(spec.ContainerEdits.Mounts, &cdi.Mount{HostPath: path.Join(root, file), ContainerPath: file, Options: []string{"ro", "bind"}})
	}
	cards, _ := filepath.Glob("/proc/driver/nvidia/gpus/*/information")
	for _, card := range cards {
		information, _ := os.ReadFile(card)
		_, minor, _ := strings.Cut(string(information), "Device Minor:")
		edits := cdi.ContainerEdits{DeviceNodes: []*cdi.DeviceNode{node("/dev/nvidia" + strings.Fields(minor)[0])}}
		spec.Devices = append(spec.Devices, cdi.Device{Name: uuidPattern.FindString(string(information)), ContainerEdits: edits})
	}
	return spec, err
}

func nodesOf(spec *cdi.Spec, uuids []string) []*cdi.DeviceNode {
	nodes := slices.Clone(spec.ContainerEdits.DeviceNodes)
	for _, gpu := range spec.Devices {
		if slices.Contains(uuids, gpu.Name) || slices.Contains(uuids, "all") {
			nodes = append(nodes, gpu.ContainerEdits.DeviceNodes...)
		}
	}
	return nodes
}

// injectByVariable gives a container the GPUs that its NVIDIA_VISIBLE_DEVICES names, whoever has set that.
func injectByVariable(bundleConfig string) error {
	type object = map[string]any
	var config object
	var spec cdi.Spec
	if err := readJSON(bundleConfig, &config); err != nil {
		return err
	}
	var visible string
	variables, _ := config["process"].(object)["env"].([]any) // a sandbox has none
	for _, variable := range variables {
		if value, found := strings.CutPrefix(variable.(string), visibleDevices+"="); found {
			visible = value
		}
	}
	if visible == "" || visible == "void" {
		return nil
	}
	if err := readJSON(nvidiaGPUs, &spec); err != nil {
		return fmt.Errorf("no GPU is known yet: %w", err)
	}
	add := func(to object, key string, entry object) {
		list, _ := to[key].([]any)
		to[key] = append(list, entry)
	}
	for _, mount := range spec.ContainerEdits.Mounts {
		add(config, "mounts", object{"destination": mount.ContainerPath, "source": mount.HostPath, "type": "bind", "options": mount.Options})
	}
	linux := config["linux"].(object)
	for _, node := range nodesOf(&spec, strings.Split(visible, ",")) {
		add(linux, "devices", object{"path": node.Path, "type": "c", "major": node.Major, "minor": node.Minor, "fileMode": 0o666})
		add(linux["resources"].(object), "devices", object{"allow": true, "type": "c", "major": node.Major, "minor": node.Minor, "access": "rw"})
	}
	return writeJSON(bundleConfig, config)
}

func readJSON(file string, value any) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(string(content)))
	decoder.UseNumber()
	return decoder.Decode(value)
}
