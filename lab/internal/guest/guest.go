// Package guest tells a lab that it runs in the virtual machine of `lab vm-host`, and what was prepared for it there.
package guest

import (
	"errors"
	"io/fs"

	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/parts"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// SettingsFile exists only in the virtual machine.
const SettingsFile = "/etc/gpuwright-lab-guest.json"

// Settings hold for every lab in the virtual machine, which has no network and so can fetch nothing.
type Settings struct {
	Kubernetes spec.Kubernetes `json:"kubernetes"`
	Parts      parts.Set       `json:"parts"`
	// Security is the kernel's module, which nodes may use here. On any other machine they would change the host's policy.
	Security spec.SecurityModule `json:"security"`
}

// Load returns nil outside the virtual machine.
func Load() (*Settings, error) {
	settings := new(Settings)
	err := files.ReadJSON(SettingsFile, settings)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return settings, err
}
