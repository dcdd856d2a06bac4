package driverbuild

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// kernelCompiler finds the compiler that built a kernel, such as x86_64-linux-gnu-gcc-12, in its configuration.
var kernelCompiler = regexp.MustCompile(`(?m)^CONFIG_CC_VERSION_TEXT="([-\w.]*?(gcc[-\d]*)) `)

// compile builds the modules in a directory of the sandbox, and leaves them there.
func (b *build) compile(ctx context.Context, source string) error {
	kernel := b.Recipe.Kernel
	headers, lacking := path.Join("/lib/modules", kernel, "build"), ""
	if !b.box.Exists(headers + "/Makefile") {
		lacking = kernel
	}
	if b.manager != nil && (lacking != "" || !b.box.HasProgram("make") || !b.box.HasProgram("gcc")) {
		if err := b.manager.installTools(ctx, lacking); err != nil {
			return err
		}
	}
	// On RHEL it is the kernel's package that has the link, and a builder may lack that kernel.
	if elsewhere := path.Join("/usr/src/kernels", kernel); !b.box.Exists(headers+"/Makefile") && b.box.Exists(elsewhere) {
		dir, _ := b.box.Path(path.Dir(headers))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.RemoveAll(dir+"/build"), os.Symlink(elsewhere, dir+"/build")); err != nil {
			return err
		}
	}
	if !b.box.Exists(headers + "/Makefile") {
		return errNoHeaders
	}
	command := []string{"make", "-s", "-C", source, "-j" + strconv.Itoa(compilers()), "modules", "KERNEL_UNAME=" + kernel, "NV_VERBOSE=0",
		"NV_EXCLUDE_KERNEL_MODULES=" + strings.TrimSpace(map[bool]string{false: v1alpha1.ModulePeerMemory}[b.Recipe.GPUDirect.PeerMemory]+map[bool]string{false: " nvidia-drm"}[b.Recipe.DRM])}
	var withCompiler []string
	if compiler := kernelCompiler.FindStringSubmatch(b.box.Value(headers + "/.config")); compiler != nil {
		// Ubuntu builds its newer kernels with a newer compiler than its own.
		if apt, isApt := b.manager.(apt); isApt && !b.box.HasProgram(compiler[1]) {
			_ = apt.get(ctx, compiler[2])
		}
		if b.box.HasProgram(compiler[1]) {
			withCompiler = []string{"CC=" + compiler[1]}
		}
	}
	if err := b.lendOFED(); err != nil {
		return err
	}
	if err := b.box.run(ctx, append(command, withCompiler...)...); err != nil {
		return err
	}
	// Debugging symbols are nine tenths of a module.
	if err := b.box.run(ctx, "find", source, "-name", "nvidia*.ko", "-exec", "strip", "--strip-debug", "{}", "+"); err != nil {
		return err
	}
	return b.addDirectModules(ctx, source, withCompiler)
}

// compilers is how many run at once. One takes up to a gigabyte, and they leave half of the free memory to the node's jobs.
func compilers() int {
	var freeKiB int
	_, rest, _ := strings.Cut(host.Root("/").Value("/proc/meminfo"), "MemAvailable:")
	_, _ = fmt.Sscan(rest, &freeKiB)
	return max(min(runtime.NumCPU(), 8, freeKiB>>21), 1)
}

// abi is the part of a release that kernels with one ABI share: 5.14.0-570 on RHEL and its kin, and 6.4.0-150600 on SUSE.
func abi(release string) string {
	version, build, _ := strings.Cut(release, "-")
	build, _, _ = strings.Cut(build, ".")
	return version + "-" + build
}

// modinfo reads a field of a module's description.
func modinfo(module []byte, field string) string {
	_, rest, _ := bytes.Cut(module, []byte("\x00"+field+"="))
	value, _, _ := bytes.Cut(rest, []byte{0})
	return string(value)
}

// addModules takes each module of this version from the first of these directories of the sandbox that has it, at any depth.
func (b *build) addModules(version string, dirs ...string) error {
	found := map[string][]byte{}
	for _, dir := range dirs {
		b.walk(dir, func(name string) {
			if module := host.ModuleName(name); strings.HasPrefix(module, "nvidia") && strings.Contains(path.Base(name), ".ko") && found[module] == nil {
				if content, err := b.readModule(name); err == nil && modinfo(content, "version") == version {
					found[module] = content
				}
			}
		})
	}
	var index strings.Builder
	dir := path.Join("lib/modules", b.Recipe.Kernel)
	for _, name := range b.Recipe.Modules() {
		module := found[host.ModuleName(name)]
		if module == nil {
			return fmt.Errorf("there is no module %s of version %s that fits the kernel", name, version)
		}
		if err := create(b.tree, path.Join(dir, name+".ko"), bytes.NewReader(module), 0o644); err != nil {
			return err
		}
		// modules.dep lists what is loaded last first.
		needs := strings.FieldsFunc(modinfo(module, "depends"), func(r rune) bool { return r == ',' })
		slices.Reverse(needs)
		fmt.Fprintf(&index, "%s.ko: %s\n", name, strings.Join(needs, " "))
	}
	return b.tree.WriteFile(path.Join(dir, "modules.dep"), []byte(index.String()), 0o644)
}

// readModule decompresses a module. Its signature, if it has one, is inside.
func (b *build) readModule(name string) (module []byte, err error) {
	if module, err = b.box.ReadFile(name); err != nil {
		return nil, err
	}
	var content io.Reader
	switch path.Ext(name) {
	case ".ko":
		return module, nil
	case ".xz":
		content, err = xz.NewReader(bytes.NewReader(module))
	case ".zst":
		content, err = zstd.NewReader(bytes.NewReader(module), zstd.WithDecoderConcurrency(1))
	default:
		err = os.ErrInvalid
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(content)
}

// walk visits all but the directories below one in the sandbox. It follows no link below that one.
func (b *build) walk(dir string, visit func(name string)) {
	top, _ := b.box.Path(dir)
	_ = filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			visit(dir + strings.TrimPrefix(file, top))
		}
		return nil
	})
}
