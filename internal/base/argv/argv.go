// Package argv reads the command lines of other programs, whose full set of flags is not known.
package argv

import (
	"slices"
	"strings"
)

// Value returns the last value of a flag that has one of these names, whether an equals sign joins the two or not.
func Value(args []string, names ...string) (value string) {
	for i, arg := range args {
		if name, joined, isJoined := strings.Cut(arg, "="); isJoined && slices.Contains(names, name) {
			value = joined
		} else if slices.Contains(names, arg) && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}
