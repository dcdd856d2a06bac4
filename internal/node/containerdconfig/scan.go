package containerdconfig

import (
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// statement is a table's header or an assignment. No TOML library tells where one stands, which an edit in place needs.
type statement struct {
	// It takes the lines from first up to end.
	first, end int
	header     bool
	// table is the header's own, or the one that an assignment stands under. key is the assignment's.
	table, key []string
}

func (s *statement) path() []string { return slices.Concat(s.table, s.key) }

// scan passes over lines that it cannot read, as a template has them.
func scan(lines []string) (statements []statement) {
	var table []string
	for at := 0; at < len(lines); at++ {
		line := strings.TrimSpace(lines[at])
		if strings.HasPrefix(line, "[") {
			if keys := keysOf(line); len(keys) > 0 {
				table = keys[len(keys)-1]
				statements = append(statements, statement{first: at, end: at + 1, header: true, table: table})
			}
			continue
		}
		key, value := splitAssignment(line)
		if key == nil {
			continue
		}
		first := at
		var open openValue
		for open.read(value); open.unfinished() && at+1 < len(lines); open.read(lines[at]) {
			at++
		}
		statements = append(statements, statement{first: first, end: at + 1, table: table, key: key})
	}
	return statements
}

func keysOf(text string) []toml.Key {
	described, _ := toml.Decode(text, new(tree))
	return described.Keys()
}

// splitAssignment tries each equals sign, since a quoted key can hold one.
func splitAssignment(line string) (key []string, value string) {
	for at, c := range line {
		if c != '=' || line[0] == '#' {
			continue
		}
		if keys := keysOf(line[:at] + "= 0"); len(keys) > 0 {
			return keys[len(keys)-1], line[at+1:]
		}
	}
	return nil, ""
}

// openValue follows a value that may run over several lines.
type openValue struct {
	depth int
	quote string
}

func (v *openValue) unfinished() bool { return v.depth > 0 || len(v.quote) > 1 }

func (v *openValue) read(line string) {
	for at := 0; at < len(line); at++ {
		rest, c := line[at:], line[at]
		switch {
		case v.quote != "" && c == '\\' && v.quote[0] == '"':
			at++
		case v.quote != "" && strings.HasPrefix(rest, v.quote):
			if len(v.quote) > 1 { // whose text may end in quotes
				at += len(rest) - len(strings.TrimLeft(rest, v.quote[:1])) - 1
			}
			v.quote = ""
		case v.quote != "":
		case c == '#':
			return
		case strings.HasPrefix(rest, `"""`), strings.HasPrefix(rest, "'''"):
			v.quote, at = rest[:3], at+2
		case c == '"', c == '\'':
			v.quote = rest[:1]
		case c == '[', c == '{':
			v.depth++
		case c == ']', c == '}':
			v.depth--
		}
	}
}
