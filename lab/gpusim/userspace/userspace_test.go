package userspace

import (
	"debug/elf"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/lab/gpusim/driver"
	"github.com/gpuwright/gpuwright/lab/gpusim/hardware"
)

// serveUnloadedDriver runs a driver without a module on loopback. The
// end-to-end tests cover a loaded one, whose device nodes need root.
func serveUnloadedDriver(t *testing.T) netip.AddrPort {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	d := driver.New(hardware.NewMachine("node", hardware.Spec{}), driver.Majors{}, driver.State{}, nil)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			d.ServeConn(conn)
			_ = conn.Close()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

func TestUpgradedDriver(t *testing.T) {
	const oldVersion, newVersion Version = "570.86.15", "580.178.04"
	server, cache := serveUnloadedDriver(t), t.TempDir()
	host := Host{Root: t.TempDir(), Layout: Layout{LibDir: "usr/lib64"}}
	libDir := filepath.Join(host.Root, "usr/lib64")

	var installed Version
	var built string
	for _, version := range []Version{oldVersion, newVersion} {
		var err error
		if built, err = Build(t.Context(), cache, version, server); err != nil {
			t.Fatal(err)
		}
		if err := host.InstallDriver(t.Context(), built, version, installed); err != nil {
			t.Fatal(err)
		}
		installed = version
	}

	t.Run("leaves no old file or dangling link", func(t *testing.T) {
		err := filepath.WalkDir(host.Root, func(path string, _ fs.DirEntry, _ error) error {
			if strings.Contains(path, string(oldVersion)) {
				t.Errorf("%s remains", path)
			}
			_, err := os.Stat(path)
			return err
		})
		if err != nil {
			t.Error(err)
		}
	})

	t.Run("has each library under its SONAME", func(t *testing.T) {
		for _, lib := range libraries {
			content, err := os.ReadFile(filepath.Join(libDir, lib.subdir, lib.soname(newVersion)))
			if err != nil {
				t.Fatal(err)
			}
			file, err := elf.NewFile(strings.NewReader(string(content)))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := file.DynString(elf.DT_SONAME); !slices.Equal(got, []string{lib.soname(newVersion)}) {
				t.Errorf("%s has SONAME %v (%v)", lib.name, got, err)
			}
		}
	})

	t.Run("runs", func(t *testing.T) {
		for _, test := range []struct {
			command []string
			exit    int
			output  string
		}{
			{[]string{"nvidia-smi", "-L"}, 9, "couldn't communicate with the NVIDIA driver"},
			{[]string{"nvidia-smi", "--query-gpu=bogus", "--format=csv"}, 2, "not a valid field"},
			{[]string{CUDACheck}, 1, "CUDA_ERROR_NO_DEVICE"},
			{[]string{CUDACheck, "--memory"}, 2, "usage"},
			{[]string{CUDACheck, "--load", "libGLX_nvidia.so.0"}, 0, "libGLX_nvidia.so.0 ok"},
		} {
			cmd := exec.CommandContext(t.Context(), filepath.Join(built, test.command[0]), test.command[1:]...)
			cmd.Env = []string{"LD_LIBRARY_PATH=" + libDir}
			output, err := cmd.CombinedOutput()
			if cmd.ProcessState.ExitCode() != test.exit || !strings.Contains(string(output), test.output) {
				t.Errorf("%v: %v, %q; want exit %d and %q", test.command, err, output, test.exit, test.output)
			}
		}
	})
}
