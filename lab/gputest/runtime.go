package gputest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/reexec"
	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	// runtimeName starts the program as the small part of a container runtime that injection needs: mounts, devices, hooks and a user.
	runtimeName = "gputest-runtime"
	configFile  = "config.json"
)

// progressLine is one of the many that the hook logs when it works.
var progressLine = regexp.MustCompile(`.* level=info .*\n`)

func init() {
	reexec.Register(runtimeName, func() { exitWith(startContainer(os.Args[1])) })
}

// startContainer needs a mount namespace of its own, and returns only if it fails.
func startContainer(bundle string) error {
	var spec oci.Spec
	content, err := os.ReadFile(path.Join(bundle, configFile))
	if err := errors.Join(err, json.Unmarshal(content, &spec)); err != nil {
		return err
	}
	if err := mountRoot(&spec); err != nil {
		return err
	}
	// As in runc, these hooks see the container's mounts, and still have the host's root.
	state, _ := json.Marshal(oci.State{Version: spec.Version, Status: oci.StateCreating, Pid: os.Getpid(), Bundle: bundle}) // of plain data
	for _, hook := range spec.Hooks.CreateContainer {
		cmd := exec.Cmd{Path: hook.Path, Args: hook.Args, Env: slices.Concat(hook.Env, []string{"TMPDIR=" + scratchDir}), Stdin: bytes.NewReader(state)}
		if printed, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("the hook failed (%w): %s", err, progressLine.ReplaceAll(printed, nil))
		}
	}
	if err := errors.Join(unix.Chroot(spec.Root.Path), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering the container: %w", err)
	}
	if err := become(spec.Process.User); err != nil {
		return fmt.Errorf("changing the user: %w", err)
	}
	return fmt.Errorf("running %s: %w", spec.Process.Args[0], unix.Exec(spec.Process.Args[0], spec.Process.Args, spec.Process.Env))
}

func mountRoot(spec *oci.Spec) error {
	rootfs := host.Root(spec.Root.Path)
	// The hook pivots into the root, which therefore has to be a mount.
	mounts := []oci.Mount{{Source: spec.Root.Path, Destination: "/"}}
	for _, name := range []string{"/proc", "/sys", "/dev/null", "/dev/zero", "/dev/urandom"} {
		mounts = append(mounts, oci.Mount{Source: name, Destination: name})
	}
	// A user namespace cannot make device nodes, so they are bound, as runc does there.
	for _, device := range spec.Linux.Devices {
		if number, err := root.DeviceNumber(device.Path); err != nil || int64(number.Major) != device.Major || int64(number.Minor) != device.Minor {
			return errors.Join(fmt.Errorf("the host's %s is not device %d:%d", device.Path, device.Major, device.Minor), err)
		}
		mounts = append(mounts, oci.Mount{Source: device.Path, Destination: device.Path})
	}
	for _, dir := range []string{"/tmp", "/dev/shm"} {
		dir = path.Join(spec.Root.Path, dir)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777|os.ModeSticky)); err != nil {
			return err
		}
	}
	for _, mount := range append(mounts, spec.Mounts...) {
		if err := bind(rootfs, mount); err != nil {
			return fmt.Errorf("mounting %s at %s: %w", mount.Source, mount.Destination, err)
		}
	}
	return nil
}

func bind(rootfs host.Root, mount oci.Mount) error {
	source, sourceErr := os.Stat(mount.Source)
	target, targetErr := rootfs.Path(mount.Destination)
	err := errors.Join(sourceErr, targetErr)
	switch {
	case err != nil || rootfs.Exists(mount.Destination):
	case source.IsDir():
		err = os.MkdirAll(target, 0o755)
	default:
		err = errors.Join(os.MkdirAll(path.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(mount.Source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil || !slices.Contains(mount.Options, "ro") {
		return err
	}
	// In a user namespace, a remount must keep the restrictions that the source has.
	var stat unix.Statfs_t
	if err := unix.Statfs(target, &stat); err != nil {
		return err
	}
	kept := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|kept, "")
}

func become(user oci.User) error {
	if user.UID == 0 {
		return nil
	}
	var groups []int
	for _, gid := range user.AdditionalGids {
		groups = append(groups, int(gid))
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(user.GID)), syscall.Setuid(int(user.UID)))
}

// hasOneUser reports whether this is a user namespace in which there is no other user to become.
func hasOneUser() bool {
	ranges := strings.Fields(root.Value("/proc/self/uid_map"))
	return len(ranges) == 3 && ranges[2] == "1"
}
