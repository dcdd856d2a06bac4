//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// defineLibrary gives a script `library FILE SONAME [GCC-FLAG]`, which makes a library that loads and has no function.
const defineLibrary = `library() { mkdir -p "${1%/*}"; gcc $3 -shared -nostdlib -Wl,-soname,$2 -o $1 -xc /dev/null; [ "${1##*/}" = $2 ] || ln -sf "${1##*/}" "${1%/*}/$2"; }; `

// imageLayout is what an image holds on top of workload:latest.
type imageLayout struct {
	// script runs in the new layer's root. The layer then gets a linker cache.
	script, libraryPath string
	// needsHook is for a layout in which the image's own libcuda wins under plain mounts, as their limitations say.
	needsHook bool
}

const (
	oldCompat = `library usr/local/cuda-12.9/compat/libcuda.so.575.57.08 libcuda.so.1; ln -s cuda-12.9 usr/local/cuda; ` +
		`echo /usr/local/cuda-12.9/compat/ >etc/ld.so.conf.d/00-cuda-compat.conf`
	cudaLibraryPath = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64"
	triplet         = "usr/lib/x86_64-linux-gnu"
)

var imageLayouts = map[string]imageLayout{
	"old-compat":       {script: oldCompat, libraryPath: cudaLibraryPath}, // as vLLM 0.15
	"old-compat-alone": {script: oldCompat, needsHook: true},
	"stubs-first":      {script: "library usr/local/cuda/lib64/stubs/libcuda.so libcuda.so.1", libraryPath: "/usr/local/cuda/lib64/stubs", needsHook: true},
	// The hook must not follow the link: as root, it would wait there for the kernel's next message.
	"link-to-proc": {script: "ln -s /proc/kmsg etc/ld.so.conf.d/kernel.txt"},
	// A newer driver's packages, and the empty file that `docker commit` leaves.
	"packaged": {script: "library " + triplet + "/libcuda.so.620.10 libcuda.so.1; library " + triplet + "/libnvidia-ml.so.620.10 libnvidia-ml.so.1; : >" + triplet + "/libnvcuvid.so.1"},
}

func pushImage(t *testing.T, tag string, layout imageLayout) {
	t.Helper()
	root := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec", defineLibrary+"mkdir -p etc/ld.so.conf.d; echo 'include /etc/ld.so.conf.d/*.conf' >etc/ld.so.conf; "+layout.script+"; /sbin/ldconfig -X -r .")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	must(t, archive.AddFS(os.DirFS(root)))
	must(t, archive.Close())
	image, err := crane.Pull(registry+"/workload:latest", crane.Insecure)
	must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	if layout.libraryPath != "" {
		config.Config.Env = append(config.Config.Env, "LD_LIBRARY_PATH="+layout.libraryPath)
	}
	image, err = mutate.Config(image, config.Config)
	must(t, err)
	must(t, crane.Push(image, registry+"/workload:"+tag, crane.Insecure))
}

// wantWholeDriver runs a locked-down pod of an image, and then a script of further checks in it.
func wantWholeDriver(t *testing.T, node, tag, script string) {
	t.Helper()
	pod := start(t, workload(node, tag, 1, idle))
	own := onlyGPU(t, pod)
	in(t, pod, strings.Join([]string{"cuda-check --load", computeLibraries, videoLibraries, graphicsLibraries}, " ")+"; ls "+graphicsFiles+
		"; test $GPUWRIGHT_GPU_UUIDS = "+own+"; test -w /dev/dri/renderD*; grep -q '^[^ ]* / [^ ]* ro' /proc/mounts; "+script)
	remove(t, pod)
}

func TestHostsDriverWinsOverAnImagesOwn(t *testing.T) {
	requireInstalled(t)
	for tag, layout := range imageLayouts {
		pushImage(t, tag, layout)
	}
	onEach(t, "method", []string{"cdi", "plain"}, func(t *testing.T, node string) {
		for tag, layout := range imageLayouts {
			if node == "cdi" || !layout.needsHook {
				t.Run(tag, func(t *testing.T) { wantWholeDriver(t, node, tag, "") })
			}
		}
	})

	// A package that is newer than the host's driver is meant to be loaded. Ours has no function, so CUDA fails if it is.
	pushImage(t, "new-compat", imageLayout{script: "library usr/local/cuda/compat/libcuda.so.620.10 libcuda.so.1"})
	awaitGPUNode(t, "cdi", v1alpha1.ReasonGPUsReady, "2/2")
	pod := start(t, workload("cdi", "new-compat", 1, idle))
	wantText(t, in(t, pod, "/sbin/ldconfig -p | grep -m1 'libcuda.so.1 '"), "/usr/local/cuda/compat/")
	if tryIn(t, pod, "cuda-check").code == 0 {
		t.Error("the forward-compatibility package was covered")
	}
}
