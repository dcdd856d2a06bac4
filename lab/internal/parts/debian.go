package parts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

const (
	defaultMirror = "http://deb.debian.org/debian"
	debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	baseSuite     = "bookworm"
)

var basePackages = []string{
	"systemd", "systemd-sysv", "dbus", "iptables", "nftables", "iproute2", "procps", "conntrack",
	"containernetworking-plugins", "busybox-static", "runc",
}

// notInBase lists what a fresh Debian has that a node must not: the host's identity, and services that start by themselves.
var notInBase = []string{
	"var/cache/apt/archives/*.deb", "var/lib/apt/lists/*", "etc/apt/sources.list",
	"var/lib/dbus/machine-id", "etc/machine-id", "etc/hostname", "etc/resolv.conf",
	"etc/systemd/system/*",
}

// baseSystem is a minimal Debian with systemd: the lowest layer of every node.
func baseSystem() cache.Entry {
	return cache.Entry{
		Name:   "node-base",
		Task:   "installing Debian for the nodes (about 2 minutes)",
		Inputs: slices.Concat([]string{baseSuite}, basePackages, notInBase),
		Build: func(ctx context.Context, job *cache.Job) error {
			if err := debootstrap(ctx, job, baseSuite, job.Out, basePackages); err != nil {
				return err
			}
			return removeAll(job.Out, notInBase)
		},
	}
}

func debootstrap(ctx context.Context, job *cache.Job, suite, root string, packages []string) error {
	cmd := job.Command(ctx, "debootstrap", "--variant=minbase", "--keyring="+debianKeyring,
		"--include="+strings.Join(packages, ","), suite, root, debianMirror(ctx))
	// debootstrap mounts /proc and /sys, which an interrupted run would leave mounted.
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("debootstrap: %w", err)
	}
	return nil
}

func removeAll(root string, patterns []string) error {
	for _, pattern := range patterns {
		matches, err := filepath.Glob(filepath.Join(root, pattern))
		if err != nil {
			return err
		}
		for _, match := range matches {
			if err := os.RemoveAll(match); err != nil {
				return err
			}
		}
	}
	return nil
}

// debianPrograms is usr/bin of one package. A stable suite keeps to one release series, and drops superseded patch releases.
func debianPrograms(pkg, series, suite string) cache.Entry {
	return cache.Entry{
		Name:   pkg + "-" + series,
		Task:   fmt.Sprintf("downloading %s %s from Debian %s", pkg, series, suite),
		Inputs: []string{suite},
		Build: func(ctx context.Context, job *cache.Job) error {
			if err := extractPackage(ctx, job, pkg, series, suite); err != nil {
				return err
			}
			if err := os.Mkdir(filepath.Join(job.Out, "usr"), 0o755); err != nil {
				return err
			}
			return os.Rename(filepath.Join(job.Scratch, "unpacked/usr/bin"), filepath.Join(job.Out, "usr/bin"))
		},
	}
}

// extractPackage puts a package's files in the job's scratch directory, under unpacked.
func extractPackage(ctx context.Context, job *cache.Job, pkg, series, suite string) error {
	archive, err := downloadPackage(ctx, job, pkg, series, suite)
	if err != nil {
		return err
	}
	if err := job.Command(ctx, "dpkg-deb", "--extract", archive, "unpacked").Run(); err != nil {
		return fmt.Errorf("dpkg-deb: %w", err)
	}
	return nil
}

// downloadPackage runs apt with sources and state of its own, so the host's are not touched.
func downloadPackage(ctx context.Context, job *cache.Job, pkg, series, suite string) (string, error) {
	tree := files.NewTree(job.Scratch)
	tree.Write("sources.list", fmt.Sprintf("deb [arch=amd64 signed-by=%s] %s %s main\n", debianKeyring, debianMirror(ctx), suite), 0o644)
	tree.Write("status", "", 0o644)
	tree.Dir("sources.list.d", 0o755)
	tree.Dir("lists/partial", 0o755)
	// Read after the host's configuration, whose proxies are wanted and whose hooks are not.
	tree.Write("apt.conf", fmt.Sprintf(`Dir::Etc::SourceList "%[1]s/sources.list";
Dir::Etc::SourceParts "%[1]s/sources.list.d";
Dir::State::Lists "%[1]s/lists";
Dir::State::Status "%[1]s/status";
Dir::Cache "%[1]s";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`, job.Scratch), 0o644)
	if err := tree.Err(); err != nil {
		return "", err
	}
	for _, args := range [][]string{{"update"}, {"download", pkg}} {
		if err := job.Command(ctx, "apt-get", append([]string{"--config-file=apt.conf"}, args...)...).Run(); err != nil {
			return "", fmt.Errorf("apt-get %s: %w", args[0], err)
		}
	}
	archives, err := filepath.Glob(filepath.Join(job.Scratch, pkg+"_"+series+".*.deb"))
	if err != nil {
		return "", err
	}
	if len(archives) != 1 {
		return "", fmt.Errorf("the %s in Debian %s is no longer %s: the lab must take it from another suite", pkg, suite, series)
	}
	return archives[0], nil
}

// debianMirror returns the mirror of Debian's main archive that apt is set up with, or else the public one.
func debianMirror(ctx context.Context) string {
	// On failure the output is empty, which means the default too.
	targets, _ := exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)").Output()
	return pickMirror(string(targets))
}

func pickMirror(targets string) string {
	for line := range strings.Lines(targets) {
		// debootstrap knows none of apt's other transports, such as mirror+file.
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] == "Debian" && strings.HasPrefix(fields[1], "http") {
			return strings.TrimSuffix(fields[1], "/")
		}
	}
	return defaultMirror
}
