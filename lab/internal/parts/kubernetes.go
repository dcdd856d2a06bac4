package parts

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// The directories of a Kubernetes entry. nodeDir is a layer of a node's root.
const (
	serverDir = "server"
	clientDir = "client"
	nodeDir   = "node"
)

var kubernetesLayout = map[string][]string{
	serverDir:            {"kube-apiserver", "kube-controller-manager", "kube-scheduler"},
	clientDir:            {"kubectl", "helm"},
	nodeDir + "/usr/bin": {"kubelet", "kube-proxy"},
}

func kubernetesPrograms(release spec.Kubernetes) cache.Entry {
	if release.FromSource {
		return kubernetesFromSource(release)
	}
	return kubernetesFromConda(release)
}

func kubernetesFromConda(release spec.Kubernetes) cache.Entry {
	packages := []string{"kubernetes-helm==4.2.0", "runc==1.4.1", "libseccomp==2.6.0"}
	for _, part := range []string{"server", "node", "client"} {
		packages = append(packages, fmt.Sprintf("kubernetes-%s==%s", part, release))
	}
	return cache.Entry{
		Name:   "kubernetes-" + release.String(),
		Task:   fmt.Sprintf("downloading Kubernetes %s, helm and runc from conda-forge", release),
		Inputs: packages,
		Build: func(ctx context.Context, job *cache.Job) error {
			return withCondaPackages(ctx, job, packages, func(prefix string) error {
				// This runc hides the older one of the base system, and needs a newer libseccomp than is there.
				tree := files.NewTree(filepath.Join(job.Out, nodeDir))
				tree.Install("usr/sbin/runc", filepath.Join(prefix, "bin/runc"))
				tree.Install("usr/lib/x86_64-linux-gnu/libseccomp.so.2.6.0", filepath.Join(prefix, "lib/libseccomp.so.2"))
				tree.Symlink("usr/lib/x86_64-linux-gnu/libseccomp.so.2", "libseccomp.so.2.6.0")
				if err := tree.Err(); err != nil {
					return err
				}
				return layOutKubernetes(filepath.Join(prefix, "bin"), job.Out)
			})
		},
	}
}

// withCondaPackages has packages of conda-forge installed under a prefix for as long as use runs.
func withCondaPackages(ctx context.Context, job *cache.Job, packages []string, use func(prefix string) error) error {
	prefix := filepath.Join(job.Scratch, "prefix")
	micromamba := func(args ...string) error {
		where := []string{"--yes", "--root-prefix", filepath.Join(job.Scratch, "root"), "--prefix", prefix}
		return job.Command(ctx, "micromamba", append(args, where...)...).Run()
	}
	if err := micromamba(append([]string{"create", "--override-channels", "--channel", "conda-forge"}, packages...)...); err != nil {
		return fmt.Errorf("micromamba (--kubernetes=1.37 with runc does without it): %w", err)
	}
	// Only to take the prefix off the user's list of conda environments again.
	defer func() { _ = micromamba("env", "remove") }()
	return use(prefix)
}

func kubernetesFromSource(release spec.Kubernetes) cache.Entry {
	kubernetes := toolsModule{"kubernetes", kubernetesMod, kubernetesSum, []string{versionFlags(release)}}
	helm := toolsModule{"helm", helmMod, helmSum, []string{"-ldflags=-s"}}
	return cache.Entry{
		Name:   "kubernetes-" + release.String(),
		Task:   fmt.Sprintf("building Kubernetes %s and helm with Go (10 minutes or more)", release),
		Inputs: slices.Concat(kubernetes.inputs(), helm.inputs()),
		Build: func(ctx context.Context, job *cache.Job) error {
			bin := filepath.Join(job.Scratch, "bin")
			for _, module := range []toolsModule{kubernetes, helm} {
				if err := module.build(ctx, job, bin); err != nil {
					return err
				}
			}
			return layOutKubernetes(bin, job.Out)
		},
	}
}

// versionFlags stamps the version as Kubernetes' own build does; its programs do not start without one.
func versionFlags(release spec.Kubernetes) string {
	flags := "-ldflags=-s"
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		flags += fmt.Sprintf(" -X %[1]s.gitVersion=v%[2]s -X %[1]s.gitMajor=1 -X %[1]s.gitMinor=%[3]d", pkg, release, release.Minor)
	}
	return flags
}

func layOutKubernetes(bin, out string) error {
	tree := files.NewTree(out)
	for dir, programs := range kubernetesLayout {
		for _, program := range programs {
			tree.Install(filepath.Join(dir, program), filepath.Join(bin, program))
		}
	}
	return tree.Err()
}
