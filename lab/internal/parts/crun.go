package parts

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// FetchCrun returns a layer of a node's root with both releases of crun, each in /usr/libexec/crun-VERSION with its libraries.
func FetchCrun(ctx context.Context, c cache.Cache) (string, error) {
	return c.Get(ctx, cache.Entry{
		Name:   "crun",
		Task:   "downloading crun from Debian and from conda-forge",
		Inputs: []string{string(spec.Crun121), string(spec.Crun127)},
		Build: func(ctx context.Context, job *cache.Job) error {
			if err := addDebianCrun(ctx, job); err != nil {
				return err
			}
			return withCondaPackages(ctx, job, []string{"crun==1.27"}, func(prefix string) error {
				return installCrun(job, spec.Crun127, filepath.Join(prefix, "bin/crun"), "/lib64", filepath.Join(prefix, "lib"),
					"libcrun.so.0", "libcap.so.2", "libseccomp.so.2", "libyajl.so.2")
			})
		},
	})
}

// addDebianCrun brings Debian 13's glibc along, since a node's is older.
func addDebianCrun(ctx context.Context, job *cache.Job) error {
	for pkg, series := range map[string]string{"crun": "1", "libc6": "2", "libyajl2": "2"} {
		if err := extractPackage(ctx, job, pkg, series, "trixie"); err != nil {
			return err
		}
	}
	unpacked := filepath.Join(job.Scratch, "unpacked/usr")
	return installCrun(job, spec.Crun121, unpacked+"/bin/crun", "/usr/libexec/"+string(spec.Crun121)+"/lib", unpacked+"/lib/x86_64-linux-gnu",
		loader, "libc.so.6", "libm.so.6", "libyajl.so.2")
}

const loader = "ld-linux-x86-64.so.2"

// installCrun has a script name the libraries to the loader in loaderDir. A variable would reach the hooks too.
func installCrun(job *cache.Job, release spec.OCIRuntime, program, loaderDir, libraryDir string, libraries ...string) error {
	home := "/usr/libexec/" + string(release)
	tree := files.NewTree(job.Out + home)
	for _, library := range libraries {
		tree.Install("lib/"+library, filepath.Join(libraryDir, library))
	}
	tree.Install("lib/crun", program)
	tree.Write("bin/crun", fmt.Sprintf("#!/usr/bin/dash\nexec %s/%s --library-path %s/lib %[3]s/lib/crun \"$@\"\n", loaderDir, loader, home), 0o755)
	return tree.Err()
}
