package nvidiaconfig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// helmHeading starts the output of `helm get values`.
var helmHeading = regexp.MustCompile(`\A(USER-SUPPLIED|COMPUTED) VALUES:`)

// asYAML takes out what tools write and the YAML library refuses: Helm's heading, and some of JSON's escapes.
func asYAML(content []byte) []byte {
	if !json.Valid(content) {
		return helmHeading.ReplaceAll(content, nil)
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it is valid
	plain, _ := json.Marshal(value)
	return plain
}

// aliasName is the one piece of a file that the YAML library quotes. An unquoted password that starts with * is taken for one.
var aliasName = regexp.MustCompile(`unknown anchor '.*' referenced`)

// likelyCauses are what the library's messages do not name.
var likelyCauses = []struct{ sign, advice string }{
	{"```", "take out the lines with ```"},
	{"\n<<<<<<<", "resolve its merge conflict"},
	{"\n\t", "indent with spaces, not tabs"},
	{"\u00a0", "replace its no-break spaces with plain ones"},
	{"{{", "if it is a template, render it first"},
}

func syntaxError(err error, content []byte) error {
	problem := aliasName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "a value starts with * and names no anchor")
	for _, cause := range likelyCauses {
		if bytes.Contains(content, []byte(cause.sign)) {
			return fmt.Errorf("it is not YAML: %s; %s", problem, cause.advice)
		}
	}
	return fmt.Errorf("it is not YAML: %s", problem)
}
