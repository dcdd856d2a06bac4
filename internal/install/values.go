package install

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"
)

// maxValuesFile is far more than a values file needs; Helm stores the values in a Secret of at most this size.
const maxValuesFile = 1 << 20

// Values are chart values. They stay a map because Helm merges and validates them as one.
type Values = common.Values

// Sources are the places that a user gives values in. Later ones win, as with helm.
type Sources struct {
	// Files may hold "-" for Stdin.
	Files     []string
	Set       []string
	SetString []string
	Stdin     io.Reader
}

// Read merges the sources.
func (s *Sources) Read() (Values, error) {
	values := map[string]any{}
	for _, name := range s.Files {
		file, err := s.readFile(name)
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

func (s *Sources) readFile(name string) (map[string]any, error) {
	reader := s.Stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		reader = file
	}
	// Windows editors and PowerShell's > write a byte order mark, in UTF-8 or UTF-16.
	decoded := transform.NewReader(reader, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	content, err := io.ReadAll(io.LimitReader(decoded, maxValuesFile+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxValuesFile {
		return nil, fmt.Errorf("it is larger than %d MiB", maxValuesFile>>20)
	}
	return loader.LoadValues(bytes.NewReader(content))
}

// stringAt returns the string at a dotted path, or nothing.
func stringAt(values Values, path string) string {
	value, _ := values.PathValue(path)
	text, _ := value.(string)
	return text
}
