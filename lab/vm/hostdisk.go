package vm

import (
	"context"
	_ "embed" // for the service
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/guest"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

const (
	hostService = "lab-program.service"
	// diskSize is an upper limit, as the file is sparse.
	diskSize = "16G"
)

var (
	//go:embed host.service
	hostServiceUnit string
	//go:embed host.sh
	hostScript string
)

// makeDisk returns an ext4 image as a file without a name, of which nothing stays when the machine is off.
func (h Host) makeDisk(ctx context.Context, program Program) (disk *os.File, err error) {
	work, err := os.MkdirTemp(h.cache.Dir, "vm-disk-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	root, image := filepath.Join(work, "root"), filepath.Join(work, "disk")
	if err := h.copySystem(ctx, root); err != nil {
		return nil, err
	}
	if err := h.addProgram(root, program); err != nil {
		return nil, err
	}
	if h.settings.Security == spec.SELinux {
		if err := h.labelFiles(ctx, root); err != nil {
			return nil, err
		}
	}
	if err := runTool(ctx, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, image, diskSize); err != nil {
		return nil, err
	}
	return os.Open(image)
}

// copySystem puts the lab's parts at the paths that they have on this machine, so that one parts.Set describes both.
func (h Host) copySystem(ctx context.Context, root string) error {
	if err := runTool(ctx, "cp", "--archive", h.debian.Root(), root); err != nil {
		return err
	}
	for _, dir := range h.settings.Parts.Dirs() {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
		if err := runTool(ctx, "cp", "--archive", "--no-target-directory", dir, filepath.Join(root, dir)); err != nil {
			return err
		}
	}
	if h.selinuxPolicy == "" {
		return nil
	}
	return runTool(ctx, "cp", "--archive", "--no-target-directory", h.selinuxPolicy, root)
}

// addProgram adds the program, the service that runs it, and the two programs that `make build` makes.
func (h Host) addProgram(root string, program Program) error {
	lab, err := os.Executable()
	if err != nil {
		return err
	}
	tree := files.NewTree(root)
	tree.Install(filepath.Join(guestBin, "lab"), lab)
	tree.Install(filepath.Join(guestBin, v1alpha1.AppName), filepath.Join(filepath.Dir(lab), v1alpha1.AppName))
	tree.Write(program.guestPath(), string(program.content), 0o755)
	tree.Write(filepath.Join(guestBin, "host.sh"), hostScript, 0o755)
	tree.Write("lab/command", "exec "+program.command()+"\n", 0o644)
	tree.Write("etc/systemd/system/"+hostService, hostServiceUnit, 0o644)
	// Without udev, the logins would wait for their terminals.
	tree.Symlink("etc/systemd/system/getty.target", os.DevNull)
	return errors.Join(tree.Err(), files.WriteJSON(filepath.Join(root, guest.SettingsFile), h.settings))
}

func runTool(ctx context.Context, command ...string) error {
	if output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, output)
	}
	return nil
}
