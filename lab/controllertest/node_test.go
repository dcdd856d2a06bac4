//go:build e2e

package controllertest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

const poll = 200 * time.Millisecond

// node plays a kubelet and an agent. It has two GPUs and a driver of gpuwright's, and its work ends when the test says so.
type node struct {
	engine.NoSteps
	name    string
	kind    *operation.Kind
	engine  *engine.Engine
	facts   facts.Node
	records plan.Records
	// succeeds and fails decide the work that is under way, or else the next.
	succeeds, fails atomic.Bool
	stop            func()
}

func startNode(t *testing.T, name string, kind *operation.Kind) *node {
	n := &node{name: name, kind: kind, facts: facts.Node{
		Examined: true, Injection: &v1alpha1.Injection{Method: v1alpha1.InjectionCDI}, Runtime: facts.Runtime{Compared: true}, Faults: map[string]facts.Fault{},
		Driver: facts.Driver{Works: true, Ours: true, Managed: &v1alpha1.ManagedDriver{ID: (&v1alpha1.DriverChoice{Version: oldDriver}).ID(), Version: oldDriver}},
	}}
	for index, suffix := range []string{"-0", "-1"} {
		n.facts.Devices = append(n.facts.Devices, facts.Device{
			GPU:      v1alpha1.GPU{Index: int32(index), PCIAddress: name + suffix, PCIDeviceID: "20b5", GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-" + name + suffix, MIGCapable: true}},
			Answered: true,
			Hardware: &facts.Hardware{Capabilities: v1alpha1.Capabilities{MIGProfiles: []v1alpha1.MIGProfile{{Name: profile(t), Most: 1, Placements: []v1alpha1.MIGPlacement{{Size: 8}}}}}},
		})
	}
	if kind == operation.Repair {
		n.facts.Faults[n.facts.Devices[0].UUID] = facts.Fault{
			Finding: v1alpha1.Finding{Reason: v1alpha1.ReasonGPUError}, Fault: v1alpha1.Fault{Recovery: v1alpha1.RecoveryReboot, Since: metav1.Unix(1e9, 0)},
		}
	}
	n.records = plan.Make(plan.Input{Facts: n.facts}).Records
	var errs []error
	n.engine, errs = engine.Open(hosttest.New(t).Root)
	n.engine.Register(kind, n)

	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{poolLabel: pool(t)}}, Status: corev1.NodeStatus{
		NodeInfo: corev1.NodeSystemInfo{BootID: "boot"}, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
	must(t, errors.Join(append(errs, cluster.Create(t.Context(), object))...))
	runPod(t, name, metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: v1alpha1.ComponentLabels(v1alpha1.ComponentAgent)}, nil)
	runPod(t, name, metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"on": name}}, corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")})

	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	n.stop = func() { cancel(); group.Wait() }
	t.Cleanup(n.stop)
	group.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := client.IgnoreNotFound(n.pass(ctx)); err != nil && ctx.Err() == nil {
				t.Errorf("the agent of %s: %v", name, err)
			}
		}, poll)
	})
	return n
}

// runPod makes a pod that is ready, and that goes at once when it is evicted.
func runPod(t *testing.T, node string, meta metav1.ObjectMeta, limits corev1.ResourceList) {
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: node, TerminationGracePeriodSeconds: new(int64(0)),
		Containers: []corev1.Container{{Name: "main", Image: "any", Resources: corev1.ResourceRequirements{Limits: limits}}},
	}}
	must(t, cluster.Create(t.Context(), pod))
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Unix(1e9, 0)), Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	must(t, cluster.Status().Update(t.Context(), pod))
}

func (n *node) pass(ctx context.Context) error {
	gpuNode, object := &v1alpha1.GPUNode{}, &corev1.Node{}
	key := client.ObjectKey{Name: n.name}
	if err := errors.Join(cluster.Get(ctx, key, gpuNode), cluster.Get(ctx, key, object)); err != nil {
		return err
	}
	if n.facts.Holdings = nil; cluster.Get(ctx, client.ObjectKey{Namespace: "default", Name: n.name}, &corev1.Pod{}) == nil {
		n.facts.Holdings = facts.Holdings{{Resource: v1alpha1.ResourceGPU, ID: n.facts.Devices[0].UUID, Pod: "default/" + n.name}}
	}
	if n.facts.Runtime.Change = nil; gpuNode.Spec.Runtime.Asks() && !n.facts.Runtime.Edited {
		n.facts.Runtime.Change = &facts.RuntimeChange{Purpose: "the restart"}
	}
	replan := func() *plan.Plan {
		planned := plan.Make(plan.Input{Spec: gpuNode.Spec, Facts: n.facts, Records: n.records, Operations: n.engine.Operations()})
		n.records = planned.Records
		return planned
	}
	if err := n.engine.Step(ctx, &engine.Pass{Survey: &inventory.Survey{}, Spec: &gpuNode.Spec, Plan: replan(), Now: time.Now()}); err != nil {
		return err
	}
	reported, advertised := gpuNode.DeepCopy(), object.DeepCopy()
	reported.Status.Report = v1alpha1.Report{
		Agent: &v1alpha1.Agent{BootID: "boot", ObservedGeneration: gpuNode.Generation}, ManagedDriver: n.facts.Driver.Managed,
		Platform: &v1alpha1.Platform{OSID: "ubuntu", OSVersion: "22.04", Kernel: "6.8.0"}, RuntimeSettings: &v1alpha1.RuntimeSettings{Applied: n.facts.Runtime.Change == nil},
	}
	replan().Describe(&reported.Status.Report)
	advertised.Status.Allocatable = corev1.ResourceList{}
	for name, count := range reported.Status.Offered() {
		advertised.Status.Allocatable[corev1.ResourceName(name)] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
	advertised.Status.Capacity = advertised.Status.Allocatable
	return errors.Join(patchStatus(ctx, gpuNode, reported), patchStatus(ctx, object, advertised))
}

func patchStatus(ctx context.Context, before, after client.Object) error {
	if patch, err := client.MergeFrom(before).Data(after); err != nil || string(patch) == "{}" {
		return err
	}
	return cluster.Status().Patch(ctx, after, client.MergeFrom(before))
}

// Verify implements engine.Steps. Work that succeeds leaves the node as any kind of operation would have it.
func (n *node) Verify(pass *engine.Pass) error {
	tracker := n.engine.Tracker(n.kind)
	if !tracker.Report().In(v1alpha1.MaintenanceWorking) {
		return nil
	}
	if n.fails.Load() {
		return tracker.End(&v1alpha1.Finding{Reason: v1alpha1.ReasonDriverFailed, Evidence: "it broke"})
	}
	if !n.succeeds.Load() {
		return nil
	}
	target, first := pass.Spec.Driver.Target, &n.facts.Devices[0]
	n.facts.Driver.Managed, n.facts.Faults, n.facts.Runtime.Edited = &v1alpha1.ManagedDriver{ID: target.ID(), Version: target.Version}, nil, true
	if pass.Plan.Devices[0].NeedsSplit {
		first.MIGDevices = []v1alpha1.MIGDevice{{UUID: "MIG-" + n.name, Profile: first.Hardware.MIGProfiles[0].Name}}
		first.Hardware.Layout = mig.LayoutOf(true, first.MIGDevices)
	}
	return tracker.End(nil)
}
