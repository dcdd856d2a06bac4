package parts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

// hostTools lists the Debian packages that the builds need, each with a program or file that shows it is there.
var hostTools = []struct{ pkg, evidence string }{
	{"debootstrap", "debootstrap"},
	{"debian-archive-keyring", debianKeyring},
	{"dpkg", "dpkg-deb"},
	{"apt", "apt-get"},
	{"gcc", "gcc"},
	{"libc6-dev", "/usr/include/stdio.h"},
}

func missingHostTools() []string {
	var missing []string
	for _, tool := range hostTools {
		var err error
		if filepath.IsAbs(tool.evidence) {
			_, err = os.Stat(tool.evidence)
		} else {
			_, err = exec.LookPath(tool.evidence)
		}
		if err != nil {
			missing = append(missing, tool.pkg)
		}
	}
	return missing
}

func installHostTools(ctx context.Context, c cache.Cache) error {
	missing := missingHostTools()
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
