package standin

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// runMicroK8sContainerd writes containerd's configuration from the template and becomes containerd.
// Its service sets the variables, as snapd would.
func runMicroK8sContainerd(context.Context, Settings) error {
	dir := os.ExpandEnv("${SNAP_DATA}/args/")
	template, err := os.ReadFile(dir + "containerd-template.toml")
	if err != nil {
		return err
	}
	if err := os.WriteFile(dir+"containerd.toml", []byte(expandTemplate(string(template), os.Getenv)), 0o644); err != nil {
		return err
	}
	args, err := os.ReadFile(dir + "containerd")
	if err != nil {
		return err
	}
	program := os.ExpandEnv("${SNAP}/bin/containerd")
	return fmt.Errorf("run %s: %w", program, syscall.Exec(program, append([]string{program}, expandArguments(string(args), os.Getenv)...), os.Environ()))
}

// runKubelite runs the kubelet with the flags of a file, under kubelite's name and command line.
func runKubelite(ctx context.Context, _ Settings) error {
	args, err := os.ReadFile(os.ExpandEnv("${SNAP_DATA}/args/kubelet"))
	if err != nil {
		return err
	}
	return child{path: Dir + "/kubelite", args: expandArguments(string(args), os.Getenv), title: strings.Join(os.Args, " ")}.run(ctx)
}

// expandTemplate replaces only what MicroK8s does: ${SNAP_COMMON}, for one, stays as it is.
func expandTemplate(template string, value func(variable string) string) string {
	for _, variable := range []string{"SNAP", "SNAP_DATA", "SNAPSHOTTER", "RUNTIME", "RUNTIME_TYPE"} {
		template = strings.ReplaceAll(template, "${"+variable+"}", value(variable))
	}
	return template
}

// expandArguments reads a file of arguments, in which any variable counts.
func expandArguments(text string, value func(variable string) string) []string {
	var args []string
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			args = append(args, strings.Fields(strings.ReplaceAll(os.Expand(line, value), `"`, ""))...)
		}
	}
	return args
}
