package host

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// Set gives a value to a text parameter of the kernel's that is blank or ours. One that somebody else has set is an error.
func (j *Journal) Set(parameter, value string) error {
	current := j.root.Value(parameter)
	if current != "" && current != value && !slices.Contains(j.changes, Change{ChangeSetting, parameter, current, j.bootID}) {
		return fmt.Errorf("%s is already set, to %s", parameter, current)
	}
	if err := j.record(Change{Kind: ChangeSetting, Target: parameter, Value: value}); err != nil {
		return err
	}
	return j.root.writeParameter(parameter, value)
}

func (r Root) unset(change Change) error {
	if r.Value(change.Target) != change.Value {
		return nil
	}
	// A write of nothing would not reach the kernel.
	return r.writeParameter(change.Target, "\n")
}

func (r Root) writeParameter(parameter, value string) error {
	file, err := inRoot(r, parameter, func(path string) (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0) })
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
