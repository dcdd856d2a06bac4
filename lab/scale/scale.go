// Package scale measures the controller among thousands of GPU nodes. The API server, the controller's pod and two nodes are real.
// The other nodes are objects, modeled on a real one.
package scale

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

// What the lab has to start with.
const (
	RealNode  = "real"
	Hardware  = "gpus=8xH100"
	Namespace = "gpuwright"
)

const (
	joiningNode = "joining"
	policyName  = "fleet"
	patience    = 30 * time.Minute
)

// Options say what to measure.
type Options struct {
	Nodes, Pods int
	Window      time.Duration
}

// Lab is one that is up, with RealNode alone.
type Lab struct {
	Config             *rest.Config
	AuditLog, Registry string
	// Command prepares a command of the lab's.
	Command         func(ctx context.Context, args ...string) *exec.Cmd
	StopControllers func() error
	Processes       func() []int
	Logf            func(format string, args ...any)
}

// bench is one run. Each phase starts from what the last one left.
type bench struct {
	Lab
	Options
	*fleet
	audit      auditLog
	controller proc.ID
	// background runs work until the benchmark ends, and ends that if it fails.
	background func(work func(context.Context) error)
	result     Result
}

// Run leaves the lab fit for nothing else.
func Run(ctx context.Context, lab Lab, options Options) (*Result, error) {
	ctrllog.SetLogger(logr.Discard())
	scheme := runtime.NewScheme()
	if err := errors.Join(builtin.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	cluster, err := client.NewWithWatch(lab.Config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b := &bench{
		Lab: lab, Options: options, audit: auditLog{path: lab.AuditLog}, result: Result{Nodes: options.Nodes, Pods: options.Pods},
		fleet: &fleet{cluster: cluster, models: &models{}, size: options.Nodes - 1, ready: map[string]metav1.ConditionStatus{}},
		background: func(work func(context.Context) error) {
			go func() {
				if err := work(ctx); err != nil {
					fail(err)
				}
			}()
		},
	}
	for _, phase := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"installing", b.install}, {"making the nodes", b.populate}, {"starting the controller", b.coldStart}, {"resting", b.rest},
		{"adding a node", b.join}, {"breaking a node", b.breakNode}, {"asking for the status", b.status}, {"restarting the controller", b.restart},
	} {
		b.Logf("%s", phase.name)
		if err := phase.run(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", phase.name, errors.Join(err, context.Cause(ctx)))
		}
	}
	return &b.result, nil
}

func (b *bench) run(ctx context.Context, args ...string) error {
	if output, err := b.Command(ctx, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("lab %q: %w\n%s", args, err, output)
	}
	return nil
}

// awaitGPUNodes gives up when the controller ends.
func (b *bench) awaitGPUNodes(ctx context.Context, count int, status metav1.ConditionStatus) error {
	return wait.Until(ctx, patience, func(context.Context) error {
		if _, err := usageOf(b.controller); err != nil {
			return wait.Abort(err)
		}
		if have := b.count(status); have != count {
			return fmt.Errorf("%d GPUNodes have Ready=%s, not %d", have, status, count)
		}
		return nil
	})
}

// requests returns those since the last call.
func (b *bench) requests() (requests, error) {
	found, err := b.audit.next()
	b.Logf("  %s", found)
	return found, err
}

// untilSilent returns the requests since the last call, once a lull has followed them.
func (b *bench) untilSilent(ctx context.Context) (requests, error) {
	// It has to outlast the controller's longest round, which is that of a policy's status.
	lull := max(15*time.Second, time.Duration(b.Nodes)*7*time.Millisecond)
	ahead, latest := b.audit, time.Now()
	if err := wait.Until(ctx, patience, func(context.Context) error {
		if more, err := ahead.next(); err != nil {
			return wait.Abort(err)
		} else if len(more.kinds) > 0 {
			latest = time.Now()
		}
		if time.Since(latest) < lull {
			return errors.New("the requests do not end")
		}
		return nil
	}); err != nil {
		return requests{}, err
	}
	return b.requests()
}
