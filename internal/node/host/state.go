package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// StateDir holds all that the agent remembers.
const StateDir = "/var/lib/gpuwright"

// stateFile is the envelope of every file in StateDir.
type stateFile struct {
	FormatVersion int             `json:"formatVersion"`
	Data          json.RawMessage `json:"data"`
}

// ErrDamagedState marks a state file that was set aside because it could not be parsed.
var ErrDamagedState = errors.New("damaged state file")

// LoadState reads a file in StateDir into data, which stays as it is when there is no such file.
// A file of another format version is refused and left alone.
func (r Root) LoadState(name string, formatVersion int, data any) error {
	hostPath := filepath.Join(StateDir, name)
	path, err := r.Path(hostPath)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var file stateFile
	err = json.Unmarshal(content, &file)
	if err == nil && file.FormatVersion > formatVersion {
		return fmt.Errorf("%s has format %d and this release reads up to %d: install the newer gpuwright that wrote it",
			hostPath, file.FormatVersion, formatVersion)
	}
	if err == nil {
		err = json.Unmarshal(file.Data, data)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%w, kept as %s.damaged: %w", ErrDamagedState, hostPath, err), os.Rename(path, path+".damaged"))
	}
	return nil
}

// SaveState writes data to a file in StateDir, unless that file already holds it.
func (r Root) SaveState(name string, formatVersion int, data any) error {
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	}
	content, err := json.MarshalIndent(stateFile{formatVersion, encoded}, "", "  ")
	if err != nil {
		return err
	}
	return r.Put(File{Path: filepath.Join(StateDir, name), Content: append(content, '\n'), Mode: 0o600})
}
