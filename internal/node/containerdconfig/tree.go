package containerdconfig

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// tree is a TOML document, whose keys are not ours to know.
type tree = map[string]any

// setting is a value and its whole key.
type setting struct {
	path  []string
	value any
}

func decode(text string) (tree, error) {
	decoded := tree{}
	_, err := toml.Decode(text, &decoded)
	// The library's own message can quote the line, which may hold a password.
	if failure, ok := err.(toml.ParseError); ok { //nolint:errorlint // it is never wrapped
		return nil, fmt.Errorf("line %d is not valid TOML", failure.Position.Line)
	}
	return decoded, err
}

func lookup(t tree, path ...string) (value any) {
	value = t
	for _, key := range path {
		table, _ := value.(tree)
		value = table[key]
	}
	return value
}

func put(t tree, s setting) {
	for _, key := range s.path[:len(s.path)-1] {
		if _, isTable := t[key].(tree); !isTable {
			t[key] = tree{}
		}
		t = t[key].(tree)
	}
	t[s.path[len(s.path)-1]] = s.value
}

// flatten lists a table's values, in a stable order, as they would stand under a prefix.
func flatten(prefix []string, t tree) (settings []setting) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if table, isTable := t[key].(tree); isTable {
			settings = append(settings, flatten(under(prefix, key), table)...)
		} else {
			settings = append(settings, setting{under(prefix, key), t[key]})
		}
	}
	return settings
}

func under(prefix []string, keys ...string) []string { return slices.Concat(prefix, keys) }

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func spellKey(path []string) string {
	parts := slices.Clone(path)
	for i, part := range parts {
		if !bareKey.MatchString(part) {
			parts[i] = spellValue(part)
		}
	}
	return strings.Join(parts, ".")
}

// spellValue is for what a decoded document can hold. What has no form on one line fails the check after an edit.
func spellValue(value any) string {
	text, _ := toml.Marshal(tree{"v": value})
	return strings.TrimSuffix(strings.TrimPrefix(string(text), "v = "), "\n")
}
