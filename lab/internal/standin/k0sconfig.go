package standin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

const k0sMarker = "# k0s_managed=true"

// k0sConfig names the files from which and to which k0s writes containerd's configuration.
type k0sConfig struct {
	defaults, dropIns, main, cri string
	// version3 is set from k0s 1.36, which leaves the merging to containerd and refuses drop-ins of another version.
	version3 bool
}

// write merges the drop-ins that configure CRI into one file, since containerd 1 would replace the whole table with each,
// and imports the others. It leaves alone a configuration whose marker the administrator has removed.
func (c k0sConfig) write() error {
	switch current, err := os.ReadFile(c.main); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !slices.Contains(strings.Split(string(current), "\n"), k0sMarker):
		return nil
	}
	dropIns, err := filepath.Glob(filepath.Join(c.dropIns, "*.toml"))
	if err != nil {
		return err
	}
	var cri map[string]any
	if _, err := toml.DecodeFile(c.defaults, &cri); err != nil {
		return err
	}
	var imports []string
	for _, file := range dropIns {
		var content map[string]any
		keys, err := toml.DecodeFile(file, &content)
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		switch {
		case c.version3 && content["version"] != int64(3):
			return fmt.Errorf("%s: drop-ins must be of version 3", file)
		case !c.version3 && keys.IsDefined("plugins", "io.containerd.grpc.v1.cri"):
			merge(cri, content)
		default:
			imports = append(imports, file)
		}
	}
	main := map[string]any{"version": 2, "imports": append(imports, c.cri)}
	if c.version3 {
		main = map[string]any{"version": 3, "imports": append([]string{c.cri}, imports...)}
	}
	return errors.Join(writeTOML(c.cri, "", cri), writeTOML(c.main, k0sMarker+"\n", main))
}

func merge(into, patch map[string]any) {
	for key, value := range patch {
		old, oldIsTable := into[key].(map[string]any)
		if table, isTable := value.(map[string]any); isTable && oldIsTable {
			merge(old, table)
		} else {
			into[key] = value
		}
	}
}

func writeTOML(path, header string, content map[string]any) error {
	text, err := toml.Marshal(content)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte(header), text...), 0o644)
}
