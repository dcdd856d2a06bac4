package images

import (
	"debug/elf"
	"embed"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/mirror"
)

// toolsSuffix ends the name of the layer that makes a workload's root into that of a driver image.
const toolsSuffix = "-driver-tools"

//go:embed driver
var driverScripts embed.FS

// shellTools are those of the real image that the gate needs more of than busybox has.
var shellTools = []string{"usr/bin/bash", "usr/bin/tail", "usr/bin/flock"}

// aptTools are real, so that proxies, certificates and error messages are too.
var aptTools = []string{
	"usr/bin/apt-get", "usr/bin/apt-cache", "usr/lib/apt/methods/http", "usr/lib/apt/methods/https", "usr/lib/apt/methods/store", "usr/lib/apt/methods/gpgv",
	"usr/share/dpkg/cputable", "usr/share/dpkg/tupletable",
}

func (l layout) fillTools(root, base string) error {
	tree := files.NewTree(root)
	programs := shellTools
	tree.Symlink("var/run", "../run")
	if l.libDir == debianLibDir {
		programs = slices.Concat(programs, aptTools)
		for _, dir := range []string{"var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "etc/apt/preferences.d", "etc/ssl/certs", "usr/local/share/ca-certificates"} {
			tree.Dir(dir, 0o755)
		}
		tree.Write("var/lib/dpkg/status", "", 0o644)
		tree.Write("etc/apt/apt.conf.d/lab", "APT::Architectures { amd64; };\nAPT::Sandbox::User root;\nAcquire::Retries 0;\nAcquire::Languages none;\n", 0o644)
		tree.Write("etc/apt/sources.list.d/ubuntu.list", "deb [trusted=yes] "+mirror.Public+" ./\n", 0o644)
		tree.Write("usr/sbin/update-ca-certificates", "#!/bin/sh\nfind /usr/local/share/ca-certificates -name '*.crt' -exec cat {} + > /etc/ssl/certs/ca-certificates.crt\n", 0o755)
	} else {
		tree.Write("etc/yum.repos.d/baseos.repo", "[baseos]\nbaseurl="+mirror.Public+"\n", 0o644)
		tree.Write("usr/bin/update-ca-trust", "#!/bin/sh\n", 0o755)
	}
	installed := slices.Concat(libraries, []string{loader})
	var install func(name, source string) error
	install = func(name, source string) error {
		tree.Install(name, source)
		var failures error
		for _, library := range neededBy(source) {
			if !slices.Contains(installed, library) {
				installed = append(installed, library)
				failures = errors.Join(failures, install(path.Join(l.libDir, library), filepath.Join(base, debianLibDir, library)))
			}
		}
		return errors.Join(failures, tree.Err())
	}
	for _, program := range programs {
		if err := install(program, filepath.Join(base, program)); err != nil {
			return err
		}
	}
	return nil
}

// neededBy lists a program's libraries, and nothing for another kind of file.
func neededBy(program string) []string {
	content, err := os.Open(program)
	if err != nil {
		return nil
	}
	defer func() { _ = content.Close() }()
	file, err := elf.NewFile(content)
	if err != nil {
		return nil
	}
	needed, _ := file.ImportedLibraries()
	return needed
}
