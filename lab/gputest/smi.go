package gputest

import (
	"context"
	"errors"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// smiValues holds nvidia-smi's numbers by field. It lacks those for which nvidia-smi prints a note, such as [N/A].
type smiValues map[string]float64

var unknownField = regexp.MustCompile(`Field "([^"]+)" is not a valid field`)

// driverFile returns where the host has a file that containers are given, by its name or SONAME.
func (m *machine) driverFile(name string) string {
	for _, mount := range m.survey.Driver.Edits.Mounts {
		if path.Base(mount.HostPath) == name || m.survey.Driver.Sonames[mount.HostPath] == name {
			return mount.HostPath
		}
	}
	return ""
}

func (m *machine) whyNoSMI() error {
	if m.driverFile("nvidia-smi") == "" {
		return errors.New("the driver has no nvidia-smi")
	}
	return nil
}

// querySMI returns the values by UUID, and the fields that this version of nvidia-smi knows.
func (m *machine) querySMI(ctx context.Context, fields []string) (values map[string]smiValues, known []string, err error) {
	cmd := exec.CommandContext(ctx, m.driverFile("nvidia-smi"), "--query-gpu=uuid,"+strings.Join(fields, ","), "--format=csv,noheader,nounits")
	// The linker may not know where the driver is.
	cmd.Env = []string{"LD_PRELOAD=" + m.driverFile("libnvidia-ml.so.1")}
	printed, err := output(ctx, cmd)
	if unknown := unknownField.FindStringSubmatch(printed); unknown != nil && slices.Contains(fields, unknown[1]) {
		return m.querySMI(ctx, without(fields, unknown[1:]))
	}
	// With one bad GPU, nvidia-smi fails and still prints the others.
	if values = parseSMI(printed, fields); len(values) > 0 {
		err = nil
	}
	return values, fields, err
}

func parseSMI(printed string, fields []string) map[string]smiValues {
	rows := map[string]smiValues{}
	for row := range strings.Lines(printed) {
		cells := strings.Split(strings.TrimSpace(row), ", ")
		if len(cells) != 1+len(fields) {
			continue
		}
		values := smiValues{}
		for i, field := range fields {
			if number, err := strconv.ParseFloat(cells[1+i], 64); err == nil {
				values[field] = number
			}
		}
		rows[cells[0]] = values
	}
	return rows
}
