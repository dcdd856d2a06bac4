package containerdconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/base/argv"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	stockConfig = "/etc/containerd/config.toml"
	trialDir    = "/run/gpuwright-trial"
)

// Containerd is the running process, and what starts it.
type Containerd struct {
	Files
	// Unit is the service that has to be restarted. It is empty where systemd does not run the process.
	Unit string

	program, searchPath string
}

// Find asks the process behind a runtime's socket. configFile may be empty.
func Find(ctx context.Context, root host.Root, runtime *cri.Runtime, way distro.Way, configFile string) (*Containerd, error) {
	pid, err := root.Listener(ctx, runtime.Socket)
	if err != nil || pid == 0 {
		return nil, errors.Join(fmt.Errorf("the process behind %s cannot be found", runtime.Socket), err)
	}
	args := root.Command(pid)
	c := &Containerd{Unit: root.UnitOf(pid), program: root.Program(pid), Files: Files{
		Root: root, Way: way, Merges: !strings.HasPrefix(strings.TrimPrefix(runtime.Version, "v"), "1."),
		// k3s hides its containerd's flags.
		Main: cmp.Or(configFile, argv.Value(args, "--config", "-config", "-c"), way.ConfigFile, stockConfig),
	}}
	if variables := root.Environment(pid, "PATH"); len(variables) > 0 {
		c.searchPath = variables[0]
	}
	if configFile != "" && !root.Exists(configFile) {
		return nil, fmt.Errorf("there is no %s, which runtime.configFile names", configFile)
	}
	if !path.IsAbs(c.Main) || c.Main != stockConfig && !root.Exists(c.Main) {
		return nil, fmt.Errorf("containerd's file %s cannot be found; name it in runtime.configFile", c.Main)
	}
	return c, nil
}

// Check has the node's own containerd read the files as a plan would leave them.
func (c *Containerd) Check(ctx context.Context, plan *Plan) (err error) {
	defer func() { err = errors.Join(err, c.Root.RemoveAll(trialDir)) }()
	var files []string
	// The main file is last, as it has to name the others.
	for i, d := range slices.Backward(plan.trial) {
		file := fmt.Sprintf("%s/%d-%s", trialDir, i, path.Base(d.path))
		imports := []string{}
		if i == 0 {
			imports = files
		}
		content := editLines(d.text, func(lines []string) []string {
			if len(imports) == 0 && len(d.imports()) == 0 {
				return lines
			}
			return set(lines, setting{[]string{"imports"}, append([]string{}, imports...)}, "")
		})
		if err := c.Root.Put(host.File{Path: file, Content: []byte(content), Mode: 0o600}); err != nil {
			return err
		}
		files = slices.Insert(files, 0, file)
	}
	// Its output has the registries' passwords, and is dropped. k3s is containerd only under that name.
	if _, err := c.Root.Output(ctx, host.Command{Path: c.program, Args: []string{"containerd", "--config", files[0], "config", "dump"}}); err != nil {
		return fmt.Errorf("containerd refuses the new configuration: %s", text.Redact([]byte(err.Error())))
	}
	return nil
}

// Try runs a handler's program as containerd would find and run it.
func (c *Containerd) Try(ctx context.Context, program string) error {
	_, err := c.Root.Output(ctx, host.Command{Path: program, Args: []string{program, "--version"}, SearchPath: c.searchPath})
	return err
}
