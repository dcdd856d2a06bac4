package gputest

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/gpuwright/gpuwright/internal/base/imagepaths"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
)

// container is an OCI bundle of gpuwright's image that has been given one GPU.
type container struct {
	bundle string
	// root keeps what hooks and programs have written, for a check to read.
	root host.Root
	spec *oci.Spec
}

// newContainer does to the device plugin's answer what the kubelet and containerd do.
func newContainer(description *inject.Description, uuid string) (*container, error) {
	description.HostNodesOnly = true // since nothing may be made on this machine
	answer, err := description.Answer([]string{uuid})
	if err != nil {
		return nil, err
	}
	bundle, err := os.MkdirTemp(scratchDir, "bundle")
	if err != nil {
		return nil, err
	}
	rootfs := path.Join(bundle, "rootfs")
	c := &container{bundle, host.Root(rootfs), &oci.Spec{
		Version: oci.Version, Root: &oci.Root{Path: rootfs}, Process: &oci.Process{}, Linux: &oci.Linux{}, Hooks: &oci.Hooks{},
	}}
	// As root, and with no device cgroup, NVIDIA's libraries would make the other GPUs' nodes and use them.
	if !hasOneUser() {
		const imageUser = 65532
		c.spec.Process.User = oci.User{UID: imageUser, GID: imageUser}
	}
	for name, value := range answer.GetEnvs() {
		c.spec.Process.Env = append(c.spec.Process.Env, name+"="+value)
	}
	return c, errors.Join(os.CopyFS(rootfs, os.DirFS(imageDir)), c.addPlain(answer), c.addCDI(description, answer))
}

func (c *container) addPlain(answer *deviceplugin.ContainerAllocateResponse) error {
	for _, mount := range answer.GetMounts() {
		access := map[bool]string{true: "ro", false: "rw"}[mount.GetReadOnly()]
		c.spec.Mounts = append(c.spec.Mounts, oci.Mount{Source: mount.GetHostPath(), Destination: mount.GetContainerPath(), Options: []string{access}})
	}
	for _, device := range answer.GetDevices() {
		number, err := root.DeviceNumber(device.GetHostPath())
		if err != nil {
			return err
		}
		c.spec.Linux.Devices = append(c.spec.Linux.Devices, oci.LinuxDevice{Path: device.GetContainerPath(), Major: int64(number.Major), Minor: int64(number.Minor)})
	}
	return nil
}

// addCDI has the CDI library read gpuwright's spec from a file, as a runtime does.
func (c *container) addCDI(description *inject.Description, answer *deviceplugin.ContainerAllocateResponse) error {
	var names []string
	for _, device := range answer.GetCdiDevices() {
		names = append(names, device.GetName())
	}
	if len(names) == 0 {
		return nil
	}
	spec, err := description.Spec(imageDir + imagepaths.Hook)
	if err != nil {
		return err
	}
	dir := path.Join(c.bundle, "cdi")
	if err := errors.Join(os.Mkdir(dir, 0o755), writeJSON(path.Join(dir, inject.SpecName), spec)); err != nil {
		return err
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	if err := cache.Refresh(); err != nil {
		return err
	}
	_, err = cache.InjectDevices(c.spec, names...)
	return err
}

// run starts the container with a program, and returns its output.
func (c *container) run(ctx context.Context, args ...string) (string, error) {
	c.spec.Process.Args = args
	if err := writeJSON(path.Join(c.bundle, configFile), c.spec); err != nil {
		return "", err
	}
	return output(ctx, selfIn(unix.CLONE_NEWNS, runtimeName, c.bundle))
}

func (c *container) remove() { _ = os.RemoveAll(c.bundle) }

func writeJSON(file string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o644)
}
