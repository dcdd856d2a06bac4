//go:build e2e

// Package controllertest runs the controller against the lab's API server, with envtest. The nodes are objects,
// whose agents are the product's own plan and engine on made-up facts. Run it with `make test-controller`.
package controllertest

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	labs "github.com/gpuwright/gpuwright/lab/internal/cluster"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/parts"
	"github.com/gpuwright/gpuwright/lab/internal/progress"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

const (
	namespace = "gpuwright"
	// apiServerVariable is envtest's.
	apiServerVariable = "TEST_ASSET_KUBE_APISERVER"
)

var cluster client.Client

func TestMain(m *testing.M) {
	run := runInNamespaces
	if os.Getenv(apiServerVariable) != "" {
		run = func() error { return runWithController(m) }
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// runInNamespaces runs this program again with a network of its own. Its servers end with it, however it ends.
func runInNamespaces() error {
	_, noMicromamba := exec.LookPath("micromamba")
	release, releaseErr := spec.ParseKubernetes("", noMicromamba == nil)
	cache, cacheErr := labs.Cache(progress.New(os.Stderr))
	if err := errors.Join(releaseErr, cacheErr); err != nil {
		return err
	}
	set, err := parts.Fetch(context.Background(), cache, release)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), apiServerVariable+"="+set.Server("kube-apiserver"), "TEST_ASSET_ETCD="+set.EtcdServer())
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func runWithController(m *testing.M) error {
	ctrllog.SetLogger(logr.Discard())
	if err := errors.Join(network.SetUpHub(), v1alpha1.AddToScheme(scheme.Scheme)); err != nil {
		return err
	}
	servers := &envtest.Environment{CRDDirectoryPaths: []string{"../../charts/gpuwright/templates/crds"}, ErrorIfCRDPathMissing: true}
	servers.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "192.0.2.1") // there is no route to take one from
	config, err := servers.Start()
	if err != nil {
		return err
	}
	defer func() { _ = servers.Stop() }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if cluster, err = client.New(config, client.Options{}); err != nil {
		return err
	}
	if err := cluster.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		return err
	}
	ended := make(chan error)
	go func() {
		ended <- controller.Run(ctx, rest.CopyConfig(config), controller.Config{
			Namespace: namespace, NodeSelector: labels.Everything(), MetricsAddress: "0", MaxUnavailable: 100, Breaker: budget.Breaker{MaxNodes: 100},
		})
	}()
	m.Run()
	stop()
	return <-ended
}
