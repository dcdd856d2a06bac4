// Package driverbuild builds a driver with a host's own package manager and compiler, in an overlay of its system that is thrown away.
package driverbuild

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/drivercache"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// Request is one build.
type Request struct {
	Recipe  *driverimage.Recipe
	Archive *v1alpha1.DriverArchive
	Host    host.Root
	// Work is a directory for the build's own use, and Payload has what was taken out of NVIDIA's image.
	Work, Payload string
	// AllocatableDisk is how many bytes of Work's disk the kubelet lets pods use, or zero if that is unknown.
	AllocatableDisk int64
	// Sources and Certificates are the files of a policy's package mirror and authorities, by name. Proxy is as NAME=value.
	Sources, Certificates map[string][]byte
	Proxy                 []string
	Client                *http.Client
	// Log gets the programs' output, and LogName says where an admin finds that.
	Log     io.Writer
	LogName string
}

type build struct {
	*Request
	box *sandbox
	// manager is nil on a host that has only a compiler.
	manager manager
	tree    *os.Root
	// log is the output since the present attempt began, and prelude that of reading the package indexes.
	log     bytes.Buffer
	prelude string
}

// payloadDir is where the sandbox has NVIDIA's own files.
const payloadDir = "/payload"

// maxOffers is how many of the distribution's signed drivers are tried where one cannot be installed, and how many of its others.
const maxOffers = 2

// workSpace is what a build may write.
const workSpace = 5 << 30

var errNoHeaders = errors.New("no headers")

// checkSpace keeps a build from filling the disk so far that the kubelet evicts pods.
func checkSpace(dir string, allocatable int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return err
	}
	reserve := evictionReserve(int64(disk.Blocks)*disk.Bsize, allocatable)
	if spare := int64(disk.Bavail)*disk.Bsize - reserve; spare < workSpace {
		return fmt.Errorf("a build needs %d GiB in the kubelet's directory, beside the %d GiB that the kubelet keeps free on that disk, and there are %d", workSpace>>30, reserve>>30, max(spare>>30, 0))
	}
	return nil
}

// evictionReserve is the free space below which the kubelet evicts pods. The kubelet takes it off the allocatable storage, with what is
// reserved for the system. That second part need not stay free, so the result is capped at the kubelet's default of a tenth.
func evictionReserve(capacity, allocatable int64) int64 {
	return min(max(capacity-allocatable, 0), capacity/10)
}

// Build fills a directory with a driver's files, laid out as in NVIDIA's image. It needs root, and a mount namespace of its own.
func Build(ctx context.Context, request *Request, tree string) (failure *v1alpha1.Finding) {
	b := &build{Request: request}
	err := errors.Join(os.RemoveAll(tree), os.MkdirAll(tree, 0o755), checkSpace(request.Work, request.AllocatableDisk))
	if err == nil {
		b.tree, err = os.OpenRoot(tree)
	}
	if err != nil {
		return b.explain(request.Recipe.Version, err)
	}
	defer func() { _ = b.tree.Close() }()
	if b.box, err = newSandbox(ctx, request.Host, filepath.Join(request.Work, "sandbox"), io.MultiWriter(&b.log, request.Log)); err != nil {
		return b.explain(request.Recipe.Version, err)
	}
	defer func() { _ = b.box.remove() }() // the pod takes what is left
	if err := b.prepare(ctx); err != nil {
		return b.explain(request.Recipe.Version, err)
	}
	if request.Recipe.FromImage {
		return b.attempt(b.Recipe.Version, func() error { return b.fromImage(ctx) })
	}
	return b.fromDistribution(ctx)
}

func (b *build) prepare(ctx context.Context) error {
	for _, variable := range b.Proxy {
		// apt reads only the lower case, and other programs only the upper.
		name, value, _ := strings.Cut(variable, "=")
		b.box.env = append(b.box.env, strings.ToLower(name)+"="+value, strings.ToUpper(name)+"="+value)
	}
	var sources, anchors, trust string
	switch b.box.BuildsWith() {
	case "apt":
		b.manager, sources, anchors, trust = apt{b.box}, "/etc/apt/sources.list.d", "/usr/local/share/ca-certificates", "update-ca-certificates"
	case "dnf":
		b.manager, sources, anchors, trust = dnf{b.box}, "/etc/yum.repos.d", "/etc/pki/ca-trust/source/anchors", "update-ca-trust"
	case "zypper":
		flavor := b.Recipe.Kernel[strings.LastIndex(b.Recipe.Kernel, "-")+1:]
		b.manager, sources, anchors, trust = zypper{b.box, flavor}, "/etc/zypp/repos.d", "/etc/pki/trust/anchors", "update-ca-certificates"
	default:
		return nil
	}
	var err error
	if len(b.Sources) > 0 {
		err = errors.Join(b.box.RemoveAll(sources), b.box.RemoveAll("/etc/apt/sources.list"))
	}
	for name, content := range b.Sources {
		err = errors.Join(err, b.box.write(path.Join(sources, name), string(content), 0o644))
	}
	for name, content := range b.Certificates {
		err = errors.Join(err, b.box.write(path.Join(anchors, name+".crt"), string(content), 0o644))
	}
	if len(b.Certificates) > 0 && b.box.HasProgram(trust) {
		err = errors.Join(err, b.box.run(ctx, trust))
	}
	if err == nil {
		err = b.manager.prepare(ctx)
	}
	b.prelude = b.log.String()
	return err
}

// attempt fills the tree in one way, from the start.
func (b *build) attempt(version string, fill func() error) *v1alpha1.Finding {
	b.log.Reset()
	err := errors.Join(b.tree.RemoveAll("etc"), b.tree.RemoveAll("lib"), b.tree.RemoveAll("opt"), b.tree.RemoveAll("usr"))
	if err == nil {
		err = fill()
	}
	if err == nil {
		err = drivercache.Build{Version: version, Kernel: b.Recipe.Kernel}.Write(b.tree)
	}
	return b.explain(version, err)
}

// fromDistribution ends with NVIDIA's archive. If that fails too, the distribution's failure is the one to mend.
func (b *build) fromDistribution(ctx context.Context) (failure *v1alpha1.Finding) {
	var available []pkg
	var offers []offer
	if b.manager != nil {
		var err error
		if available, err = b.manager.available(ctx); err != nil {
			return b.explain(b.Recipe.Version, err)
		}
		b.prelude, offers = b.log.String(), offersFor(b.Recipe, b.manager.families(), available)
	}
	tried := map[bool]int{}
	for _, offer := range offers {
		if tried[offer.signed]++; tried[offer.signed] > maxOffers {
			continue
		}
		compiling := false
		why := b.attempt(offer.version, func() error {
			if err := b.manager.install(ctx, offer.packages); err != nil {
				return err
			}
			compiling = !offer.signed
			return b.fromPackages(ctx, offer)
		})
		if why == nil {
			return nil
		}
		// Another of the distribution's drivers would most likely fail to compile in the same way.
		if failure = cmp.Or(failure, why); compiling {
			failure = why
			break
		}
	}
	// A mirror that is away must not make a node take another driver than like nodes have.
	if away := b.mirrorFailure(b.Recipe.Version); away != nil && len(offers) == 0 {
		if b.Recipe.SignedOnly || b.Recipe.Version == "" && len(offersFor(&driverimage.Recipe{Kernel: b.Recipe.Kernel, StockKernel: true}, b.manager.families(), available)) == 0 {
			return away
		}
	}
	switch {
	case failure != nil && failure.Reason != v1alpha1.ReasonDriverBuildFailed:
		return failure
	case failure != nil && b.Recipe.SignedOnly:
		return findings.New(v1alpha1.ReasonUnsignedModulesRefused, "The kernel loads only signed modules, and the distribution's cannot be installed for kernel %s. "+
			"They usually can for its latest kernel. %s", b.Recipe.Kernel, failure.Evidence)
	case b.Recipe.SignedOnly:
		return findings.New(v1alpha1.ReasonUnsignedModulesRefused,
			"The kernel loads only signed modules, and the distribution has none for kernel %s and driver %s", b.Recipe.Kernel, v1alpha1.VersionName(b.Recipe.Version))
	case failure != nil && b.Recipe.Version != "":
		return failure
	}
	version := b.Recipe.DefaultVersion()
	if why := b.attempt(version, func() error { return b.fromArchive(ctx, version) }); why != nil {
		return cmp.Or(failure, why)
	}
	return nil
}

func (b *build) fromPackages(ctx context.Context, offer offer) error {
	// SUSE and AlmaLinux keep modules under the kernel that they were built with, for all that have its ABI.
	modules := []string{path.Join("/lib/modules", b.Recipe.Kernel)}
	kernels, _ := b.box.ReadDir("/lib/modules")
	for _, kernel := range slices.Backward(kernels) {
		if abi(kernel.Name()) == abi(b.Recipe.Kernel) {
			modules = append(modules, path.Join("/lib/modules", kernel.Name()))
		}
	}
	if !offer.signed {
		entries, _ := b.box.ReadDir("/usr/src")
		at := slices.IndexFunc(entries, func(entry os.DirEntry) bool {
			return strings.HasPrefix(entry.Name(), "nvidia") && strings.HasSuffix(entry.Name(), "-"+offer.version)
		})
		if at < 0 {
			return fmt.Errorf("the package %s has put no source in /usr/src", offer.packages[0].name)
		}
		modules = []string{path.Join("/usr/src", entries[at].Name())}
		if err := b.compile(ctx, modules[0]); err != nil {
			return err
		}
	}
	err := errors.Join(b.addModules(offer.version, modules...), b.addFiles(offer.version, "/usr/lib", "/usr/lib64", "/usr/bin", "/usr/share", "/lib/firmware/nvidia", "/etc/OpenCL", "/etc/vulkan"))
	if err == nil && b.Recipe.FabricManager {
		err = b.addFabricManager("/")
	}
	return err
}

func (b *build) fromImage(ctx context.Context) error {
	if err := b.box.mount(b.Payload, payloadDir, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return b.fromPayload(ctx, b.Recipe.Version)
}

func (b *build) fromArchive(ctx context.Context, version string) error {
	fetch := func(component, dir string) error {
		archive := driverimage.ArchiveOf(b.Archive, component, version, runtime.GOARCH)
		_, _ = fmt.Fprintln(b.Log, "+ fetch", archive.URL)
		if err := fetchArchive(ctx, b.Client, archive, b.box.at(path.Join(payloadDir, dir))); err != nil {
			return archiveError{err}
		}
		return nil
	}
	err := fetch(driverimage.ArchiveDriver, "driver")
	if err == nil && b.Recipe.FabricManager {
		// That archive is laid out as /usr is, but for its configuration and license.
		if err = fetch(driverimage.ArchiveFabricManager, "fabric/usr"); err == nil {
			usr := b.box.at(payloadDir + "/fabric/usr")
			err = errors.Join(os.Rename(usr+"/etc/fabricmanager.cfg", usr+"/share/nvidia/nvswitch/fabricmanager.cfg"),
				os.Rename(usr+"/LICENSE", usr+"/../LICENSE"), os.Rename(usr+"/lib", usr+"/lib64"))
		}
	}
	if err != nil {
		return err
	}
	return b.fromPayload(ctx, version)
}

type archiveError struct{ error }

// fromPayload builds from NVIDIA's own files, as its installer or its archive has them.
func (b *build) fromPayload(ctx context.Context, version string) error {
	const driver = payloadDir + "/driver"
	source := driver + map[v1alpha1.KernelModule]string{v1alpha1.KernelModuleOpen: "/kernel-open", v1alpha1.KernelModuleProprietary: "/kernel"}[b.Recipe.Flavor(version)]
	if !b.box.Exists(source + "/Makefile") {
		return fmt.Errorf("NVIDIA's files have no source of the %s kernel module", b.Recipe.Flavor(version))
	}
	if err := b.compile(ctx, source); err != nil {
		return err
	}
	err := errors.Join(b.addModules(version, source), b.addFiles(version, payloadDir))
	if err == nil && b.Recipe.FabricManager {
		err = b.addFabricManager(payloadDir + "/fabric")
	}
	return err
}

var packageMissing = regexp.MustCompile(`(Unable to locate package|No match for argument|No provider of).*|Package .* has no installation candidate`)

// mirrorFailure is set if a repository's index could not be read.
func (b *build) mirrorFailure(version string) *v1alpha1.Finding {
	if failure := (driverimage.Run{Version: version, Kernel: b.Recipe.Kernel, Pod: b.LogName}).Failure(b.prelude); failure.Reason == v1alpha1.ReasonPackageMirrorUnreachable {
		return failure
	}
	return nil
}

// explain finds an error's cause. That of a program's is in the log.
func (b *build) explain(version string, err error) *v1alpha1.Finding {
	run := driverimage.Run{Version: version, Kernel: b.Recipe.Kernel, Pod: b.LogName}
	_, ofProgram := errors.AsType[commandError](err)
	_, ofArchive := errors.AsType[archiveError](err)
	_, ofSource := errors.AsType[sourceError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errNoHeaders):
		return findings.New(v1alpha1.ReasonKernelHeadersMissing, "The host has no headers for kernel %s in /lib/modules/%[1]s/build, and none can be installed", b.Recipe.Kernel)
	case errors.Is(err, errNoOFED):
		return findings.New(v1alpha1.ReasonOFEDMissing, "The node that builds the driver has no OFED")
	case ofSource:
		return findings.New(v1alpha1.ReasonDriverArchiveUnusable, "The source of a module of GPUDirect cannot be used: %s", text.Redact([]byte(err.Error())))
	case ofProgram:
		failure := run.Failure(b.log.String())
		// Any of a host's repositories may be dead, so that counts only where a package is missing.
		if away := b.mirrorFailure(version); away != nil && packageMissing.MatchString(b.log.String()) {
			return findings.New(away.Reason, "%s That may be why a package is missing: %s", away.Evidence, packageMissing.FindString(b.log.String()))
		}
		return failure
	case ofArchive:
		return findings.New(v1alpha1.ReasonDriverArchiveUnusable, "The distribution has no driver %s that fits the node, and NVIDIA's archive cannot be used: %s", version, text.Redact([]byte(err.Error())))
	}
	return findings.New(v1alpha1.ReasonDriverBuildFailed, "Driver %s failed on kernel %s: %v", v1alpha1.VersionName(version), b.Recipe.Kernel, err)
}
