//go:build e2e

// Package e2e tests the built product from outside, on one lab that all tests share. Run it with `make test-e2e`.
// Each test starts from whatever the last one left, so it begins with requireInstalled or requireAbsent.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const namespace = "gpuwright"

var labNodes = []string{
	"v16:containerd=1.6,gpus=2xT4",
	"v17:containerd=1.7,gpus=2xH100,os=rhel9",
	"v2:containerd=2,gpus=2xA100",
	"big:containerd=2,gpus=8xA100",
	"cpu:gpus=0",
}

// runtimeNodes has one node with two GPUs for each containerd, and the method that it must get.
var runtimeNodes = map[string]v1alpha1.InjectionMethod{
	"v16": v1alpha1.InjectionMounts,
	"v17": v1alpha1.InjectionMounts,
	"v2":  v1alpha1.InjectionCDI,
}

var (
	cluster  client.Client
	registry = os.Getenv("LAB_REGISTRY")
)

// TestMain starts a lab and runs this program again inside its network. Under `bin/lab run` it uses that lab.
func TestMain(m *testing.M) {
	if registry == "" {
		if err := runInNewLab(); err != nil {
			log.Fatal(err)
		}
		return
	}
	ctrllog.SetLogger(logr.Discard())
	rest := config.GetConfigOrDie()
	var err error
	if cluster, err = client.New(rest, client.Options{}); errors.Join(err, v1alpha1.AddToScheme(scheme.Scheme)) != nil {
		log.Fatal(err)
	}
	m.Run()
}

func runInNewLab() (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	lab := func(ctx context.Context, args ...string) error {
		cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(self), "lab"), args...)
		// One name for each checkout lets a run clear away what a killed run left.
		cmd.Env = append(os.Environ(), fmt.Sprintf("LAB_NAME=e2e-%08x", crc32.ChecksumIEEE([]byte(self))))
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		return cmd.Run()
	}
	if err := lab(ctx, "down"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab(context.Background(), "down")) }()
	up := append([]string{"up", "--pod-security=baseline"}, strings.Fields(os.Getenv("E2E_LAB_FLAGS"))...)
	if err := lab(ctx, append(up, labNodes...)...); err != nil {
		return err
	}
	return lab(ctx, append([]string{"run", "--", self}, os.Args[1:]...)...)
}
