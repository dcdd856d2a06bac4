package install

import (
	"bytes"
	"fmt"
	"io"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/gpuwright/gpuwright/internal/cli/userfile"
)

// Values are chart values. They stay a map because Helm merges and validates them as one.
type Values = common.Values

// Sources are the places that a user gives values in. Later ones win, as with helm.
type Sources struct {
	// Files may hold "-" for stdin.
	Files     []string
	Set       []string
	SetString []string
}

// Read merges the sources.
func (s *Sources) Read(stdin io.Reader) (Values, error) {
	values := map[string]any{}
	for _, name := range s.Files {
		file, err := readValues(name, stdin)
		if err != nil {
			return nil, fmt.Errorf("cannot read values from %s: %w", name, err)
		}
		values = loader.MergeMaps(values, file)
	}
	for _, setting := range s.Set {
		if err := strvals.ParseInto(setting, values); err != nil {
			return nil, fmt.Errorf("--set takes key=value: %w", err)
		}
	}
	for _, setting := range s.SetString {
		if err := strvals.ParseIntoString(setting, values); err != nil {
			return nil, fmt.Errorf("--set-string takes key=value: %w", err)
		}
	}
	return values, nil
}

func readValues(name string, stdin io.Reader) (map[string]any, error) {
	content, err := userfile.ReadYAML(userfile.MaxSize, name, stdin)
	if err != nil {
		return nil, err
	}
	return loader.LoadValues(bytes.NewReader(content))
}

// stringAt returns the string at a dotted path, or nothing.
func stringAt(values Values, path string) string {
	value, _ := values.PathValue(path)
	text, _ := value.(string)
	return text
}

func isTrueAt(values Values, path string) bool {
	value, _ := values.PathValue(path)
	return value == true
}
