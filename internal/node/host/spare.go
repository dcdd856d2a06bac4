package host

import (
	"errors"
	"log/slog"
	"strings"
)

// SpareOf names the copy of a state file whose content cannot be found out again from the host.
func SpareOf(name string) string { return strings.TrimSuffix(name, ".json") + "-spare.json" }

// SaveWithSpare is SaveState for such a file. The spare goes first: to be ahead of what was done is safe, as after a kill.
func (r Root) SaveWithSpare(name string, formatVersion int, data any) error {
	if err := r.SaveState(SpareOf(name), formatVersion, data); err != nil {
		return err
	}
	return r.SaveState(name, formatVersion, data)
}

// LoadOrSpare reads a state file, or its spare if it is missing or damaged. It returns nil if there is neither.
func LoadOrSpare[T any](root Root, name string, formatVersion int) (*T, error) {
	var saved, spare *T
	err := root.LoadState(name, formatVersion, &saved)
	if err == nil && saved != nil {
		return saved, nil
	}
	if err != nil && !errors.Is(err, ErrDamagedState) {
		return nil, err
	}
	if spareErr := root.LoadState(SpareOf(name), formatVersion, &spare); spareErr != nil {
		return nil, spareErr
	}
	if spare == nil {
		return nil, err
	}
	slog.Warn("a state file is lost, and its spare is used", "file", name, "err", err)
	return spare, nil
}
