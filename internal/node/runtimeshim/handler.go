// Package runtimeshim is the runtime handler that a policy can add. A runtime runs it in the place of runc, and it becomes runc
// once it has given a new container the GPUs that NVIDIA_VISIBLE_DEVICES names. It does nothing to any other container.
package runtimeshim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/gpuwright/gpuwright/internal/base/argv"
)

const (
	// Name is what the hook's program is called when it is the handler.
	Name = "gpuwright-handler"
	// SettingsName is the file beside it that holds its Settings.
	SettingsName = "handler.json"
	// Format is the version of Settings and GPUs.
	Format = 1

	// RunDir is emptied by a reboot, which may renumber the devices.
	RunDir = "/run/gpuwright-runtime"
	// GPUsFile holds the GPUs while the agent knows them.
	GPUsFile = RunDir + "/gpus.json"
	// UsedLink leads to the real runtime once the handler has made a container in this boot. Its shim needs the handler to the end.
	UsedLink = RunDir + "/used"
)

// Settings outlast a reboot, so that a container that is due a GPU waits for it.
type Settings struct {
	FormatVersion int `json:"formatVersion"`
	// Runtime is the program to become.
	Runtime             string   `json:"runtime"`
	NamespaceAnnotation string   `json:"namespaceAnnotation"`
	Namespaces          []string `json:"namespaces"`
}

// Run returns only if it fails. Without its settings it is plain runc, as every pod of the node may depend on it.
func Run(args []string) error {
	var settings Settings
	if readJSON(filepath.Join(filepath.Dir(args[0]), SettingsName), &settings) != nil {
		settings = Settings{}
	}
	runtime, err := exec.LookPath(cmp.Or(settings.Runtime, "runc"))
	if bundle := argv.Value(args, "--bundle", "-b"); err == nil && slices.Contains(args, "create") {
		_ = os.MkdirAll(RunDir, 0o755)
		_ = os.Symlink(runtime, UsedLink)
		err = editBundle(filepath.Join(bundle, "config.json"), &settings)
	}
	if err == nil {
		err = syscall.Exec(runtime, append([]string{runtime}, args[1:]...), os.Environ())
	}
	err = fmt.Errorf("%s: %w", Name, err)
	return errors.Join(err, logError(argv.Value(args, "--log"), err))
}

func editBundle(file string, settings *Settings) error {
	if len(settings.Namespaces) == 0 {
		return nil
	}
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	edited, err := settings.edit(content, func(gpus *GPUs) error { return readJSON(GPUsFile, gpus) })
	if err != nil || edited == nil {
		return err
	}
	return renameio.WriteFile(file, edited, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}

func readJSON(file string, into any) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, into)
}

// logError writes as runc does, which is where containerd looks for what to tell the kubelet.
func logError(file string, failure error) error {
	if file == "" {
		return nil
	}
	log, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(log).Encode(struct {
		Level   string    `json:"level"`
		Message string    `json:"msg"`
		Time    time.Time `json:"time"`
	}{"error", failure.Error(), time.Now()}), log.Close())
}
