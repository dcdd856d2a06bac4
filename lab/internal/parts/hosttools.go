package parts

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

func onHost(programOrFile string) bool {
	if filepath.IsAbs(programOrFile) {
		_, err := os.Stat(programOrFile)
		return err == nil
	}
	_, err := exec.LookPath(programOrFile)
	return err == nil
}

// installMissing installs Debian packages on this machine. evidence maps each to a program or file that shows it is there.
func installMissing(ctx context.Context, c cache.Cache, evidence map[string]string) error {
	missing := slices.DeleteFunc(slices.Sorted(maps.Keys(evidence)), func(pkg string) bool { return onHost(evidence[pkg]) })
	if len(missing) == 0 {
		return nil
	}
	names := strings.Join(missing, " ")
	if _, err := exec.LookPath("apt-get"); err != nil {
		return fmt.Errorf("the lab needs what Debian packages as %s, and there is no apt-get: install them with this system's package manager", names)
	}
	lock, err := files.Lock(ctx, filepath.Join(c.Dir, "apt.lock"), func() { c.Log.Printf("waiting for another lab that is running apt-get") })
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	c.Log.Printf("installing on this machine, with apt-get: %s", names)
	// A source that is away fails the update, but only the install can tell whether that matters.
	updateOutput, _ := exec.CommandContext(ctx, "apt-get", "update", "-qq").CombinedOutput()
	// Killing dpkg halfway would damage the host, so an interrupt lets it finish.
	install := exec.CommandContext(context.WithoutCancel(ctx), "apt-get",
		append([]string{"install", "-qq", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}, missing...)...)
	install.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if output, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("apt-get could not install %s (%w): fix apt's sources or install them by hand\n%s%s", names, err, updateOutput, output)
	}
	return nil
}
