package parts

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
)

// FetchAppArmor returns a layer of a node's root with what containerd needs to load its profile: the parser and its includes.
func FetchAppArmor(ctx context.Context, c cache.Cache) (string, error) {
	return c.Get(ctx, cache.Entry{
		Name:   "apparmor",
		Task:   "downloading AppArmor's parser from Debian " + baseSuite,
		Inputs: []string{baseSuite},
		Build: func(ctx context.Context, job *cache.Job) error {
			if err := extractPackage(ctx, job, "apparmor", "3.0", baseSuite); err != nil {
				return err
			}
			move := func(from, to string) error {
				to = filepath.Join(job.Out, to)
				return errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.Rename(filepath.Join(job.Scratch, "unpacked", from), to))
			}
			// A directory /sbin in this layer would hide the base system's link of that name.
			return errors.Join(move("sbin/apparmor_parser", "usr/sbin/apparmor_parser"), move("etc/apparmor.d", "etc/apparmor.d"))
		},
	})
}
