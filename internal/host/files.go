package host

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// StateDir holds all that the agent remembers.
const StateDir = "/var/lib/gpuwright"

// File is the wanted content of a host file.
type File struct {
	Path    string
	Content []byte
	Mode    os.FileMode
	// SELinuxLabel is applied where SELinux is on.
	SELinuxLabel string
}

// holds reports whether the host already has this file.
func (r Root) holds(file File) bool {
	info, err := r.Stat(file.Path)
	if err != nil || info.Mode().Perm() != file.Mode || info.Size() != int64(len(file.Content)) {
		return false
	}
	current, err := r.ReadFile(file.Path)
	return err == nil && bytes.Equal(current, file.Content)
}

// write replaces a file in one step, so that neither a reader nor a power cut finds half of it.
func (r Root) write(file File) error {
	path, err := r.linkPath(file.Path)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	removeLeftovers(path)
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(file.Mode))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err := pending.Write(file.Content); err != nil {
		return err
	}
	if file.SELinuxLabel != "" && r.Exists("/sys/fs/selinux/enforce") {
		err := setLabel(int(pending.Fd()), "security.selinux", []byte(file.SELinuxLabel), 0)
		// A file system mounted with one fixed context takes no labels.
		if err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("labeling %s for SELinux: %w", file.Path, err)
		}
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return syncDir(dir)
}

// removeLeftovers removes the temporary files of a write that was killed, which renameio names this way.
func removeLeftovers(path string) {
	leftovers, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"[0-9]*"))
	for _, leftover := range leftovers {
		_ = os.Remove(leftover)
	}
}

// setLabel is a variable because only a kernel with SELinux lets an ordinary user set this attribute.
var setLabel = unix.Fsetxattr

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// CanHoldPrograms reports whether dir is, or would be made, on a writable mount that allows execution.
func (r Root) CanHoldPrograms(dir string) bool {
	return r.mountLacks(dir, unix.ST_NOEXEC|unix.ST_RDONLY)
}

// CanHoldFiles reports whether dir is, or would be made, on a writable mount.
func (r Root) CanHoldFiles(dir string) bool { return r.mountLacks(dir, unix.ST_RDONLY) }

// AllowsPrograms reports whether a file is on a mount that allows execution.
func (r Root) AllowsPrograms(hostPath string) bool { return r.mountLacks(hostPath, unix.ST_NOEXEC) }

func (r Root) mountLacks(hostPath string, flags int64) bool {
	for !r.Exists(hostPath) && hostPath != "/" {
		hostPath = filepath.Dir(hostPath)
	}
	path, err := r.Path(hostPath)
	var stat unix.Statfs_t
	return err == nil && unix.Statfs(path, &stat) == nil && stat.Flags&flags == 0
}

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
	file := File{Path: filepath.Join(StateDir, name), Content: append(content, '\n'), Mode: 0o600}
	if r.holds(file) {
		return nil
	}
	dir, err := r.Path(StateDir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return r.write(file)
}
