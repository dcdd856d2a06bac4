package parts

import (
	"context"
	_ "embed" // for the tools modules
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

// The go.mod and go.sum of each tools module. They have other names because go:embed does not enter a nested module.
// To change one, run `go get -modfile=NAME.mod -tool PACKAGE@VERSION` in their directory.
var (
	//go:embed modules/containerd.mod
	containerdMod string
	//go:embed modules/containerd.sum
	containerdSum string
	//go:embed modules/kubernetes.mod
	kubernetesMod string
	//go:embed modules/kubernetes.sum
	kubernetesSum string
	//go:embed modules/helm.mod
	helmMod string
	//go:embed modules/helm.sum
	helmSum string
)

// toolsModule is a Go module that consists of tool directives.
type toolsModule struct {
	name, mod, sum string
	flags          []string
}

func (m toolsModule) inputs() []string { return append([]string{m.mod}, m.flags...) }

// build compiles the module's tools into the directory out.
func (m toolsModule) build(ctx context.Context, job *cache.Job, out string) error {
	if _, err := exec.LookPath("go"); err != nil {
		return errors.New(`go is not on PATH: install Go, and under sudo keep it with sudo -E env "PATH=$PATH"`)
	}
	dir := filepath.Join(job.Scratch, m.name)
	tree := files.NewTree(dir)
	tree.Write("go.mod", m.mod, 0o644)
	tree.Write("go.sum", m.sum, 0o644)
	if err := tree.Err(); err != nil {
		return err
	}
	cmd := job.Command(ctx, "go", slices.Concat([]string{"build", "-o", out + "/"}, m.flags, []string{"tool"})...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false", "GOWORK=off", "GOTMPDIR="+job.Scratch)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("go build of %s: %w", m.name, err)
	}
	return nil
}

func containerdFromSource() cache.Entry {
	module := toolsModule{"containerd", containerdMod, containerdSum, []string{"-tags=no_btrfs,no_devmapper,no_zfs", "-ldflags=-s"}}
	return cache.Entry{
		Name:   "containerd-2",
		Task:   "building containerd 2 with Go (about 3 minutes)",
		Inputs: module.inputs(),
		Build: func(ctx context.Context, job *cache.Job) error {
			return module.build(ctx, job, filepath.Join(job.Out, "usr/bin"))
		},
	}
}
