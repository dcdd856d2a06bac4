//go:build e2e

package controllertest

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

const (
	poolLabel = "example.com/pool"
	oldDriver = "580.178.04"
	patience  = 2 * time.Minute
)

// changes has, for each kind of operation that a policy can bring about, the part of a spec that does.
var changes = map[*operation.Kind]string{
	operation.Driver:  `"driver": {"version": "595.91.07"}`,
	operation.MIG:     `"gpus": [{"match": {"indices": [0]}, "mig": {"PROFILE": 1}}]`,
	operation.Runtime: `"runtime": {"handler": "nvidia"}`,
	operation.Repair:  `"health": {"repair": "Reboot"}`,
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pool names a test's policy, and starts the names of its nodes.
func pool(t *testing.T) string { return "p" + v1alpha1.Fingerprint(t.Name()) }

// profile is a test's own, since nodes that make the same MIG change halt each other, whatever their policies.
func profile(t *testing.T) string {
	return fmt.Sprintf("7g.%dgb", crc32.ChecksumIEEE([]byte(t.Name()))%10000)
}

// forEachKind gives a test nodes of its own, which have all requested an operation of one kind under a policy that is paused.
func forEachKind(t *testing.T, count int, test func(t *testing.T, nodes []*node), except ...*operation.Kind) {
	t.Parallel()
	for kind, change := range changes {
		if slices.Contains(except, kind) {
			continue
		}
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			policy := &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: pool(t)}}
			must(t, yaml.Unmarshal(fmt.Appendf(nil, `{"nodeSelector": {"matchLabels": {%q: %q}}, "driver": {"version": %q}, "maintenance": {"paused": true}}`, poolLabel, pool(t), oldDriver), &policy.Spec))
			must(t, cluster.Create(t.Context(), policy))
			patchPolicy(t, `{"spec": {`+strings.Replace(change, "PROFILE", profile(t), 1)+`}}`)
			var nodes []*node
			for i := range count {
				nodes = append(nodes, startNode(t, fmt.Sprint(pool(t), "-", i), kind))
			}
			for _, n := range nodes {
				n.awaitDue(t, v1alpha1.ReasonMaintenanceQueued, "is paused")
			}
			test(t, nodes)
		})
	}
}

func patchPolicy(t *testing.T, patch string) {
	t.Helper()
	must(t, cluster.Patch(t.Context(), &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: pool(t)}}, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func setMaintenance(t *testing.T, fields string) {
	t.Helper()
	patchPolicy(t, `{"spec": {"maintenance": {"paused": false, `+fields+`}}}`)
}

func (n *node) await(t *testing.T, what string, holds func(*v1alpha1.GPUNode) bool) {
	t.Helper()
	gpuNode := &v1alpha1.GPUNode{}
	if err := wait.PollUntilContextTimeout(t.Context(), poll, patience, true, func(ctx context.Context) (bool, error) {
		latest := &v1alpha1.GPUNode{}
		if err := cluster.Get(ctx, client.ObjectKey{Name: n.name}, latest); err != nil {
			return false, client.IgnoreNotFound(err)
		}
		gpuNode = latest
		return holds(gpuNode), nil
	}); err != nil {
		t.Fatalf("%s is not %s (%v): it has %+v and %+v", n.name, what, err, n.kind.Of(gpuNode).Maintenance, gpuNode.Status.Conditions)
	}
}

func (n *node) awaitDue(t *testing.T, reason v1alpha1.Reason, words string) {
	t.Helper()
	n.await(t, fmt.Sprintf("%s with %q", reason, words), func(gpuNode *v1alpha1.GPUNode) bool {
		due, _ := findings.OfCondition(&gpuNode.Status.ExplainedConditions, v1alpha1.ConditionMaintenanceDue)
		return due.Reason == reason && strings.Contains(due.Evidence, words)
	})
}

func (n *node) awaitPhase(t *testing.T, phase v1alpha1.MaintenancePhase) {
	t.Helper()
	n.await(t, string(phase), func(gpuNode *v1alpha1.GPUNode) bool { return n.kind.Of(gpuNode).In(phase) })
}

func (n *node) wantPod(t *testing.T, want bool) {
	t.Helper()
	err := cluster.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: n.name}, &corev1.Pod{})
	if must(t, client.IgnoreNotFound(err)); (err == nil) != want {
		t.Errorf("%s has its GPU pod: %t, want %t", n.name, err == nil, want)
	}
}

func TestNodesKeepToTheBudgetAndSayForWhomTheyWait(t *testing.T) {
	forEachKind(t, 2, func(t *testing.T, nodes []*node) {
		setMaintenance(t, `"maxUnavailable": 1`)
		nodes[0].awaitPhase(t, v1alpha1.MaintenanceWorking)
		nodes[1].awaitDue(t, v1alpha1.ReasonMaintenanceQueued, nodes[0].name)
		nodes[0].wantPod(t, nodes[0].kind == operation.Runtime)
		nodes[1].wantPod(t, true)
		nodes[0].succeeds.Store(true)
		nodes[1].awaitPhase(t, v1alpha1.MaintenanceWorking)
	})
}

// A repair is each node's own, so none goes first for the others.
func TestAFailureOnTheFirstNodeHaltsTheRestUntilARetry(t *testing.T) {
	forEachKind(t, 3, func(t *testing.T, nodes []*node) {
		first, rest := nodes[0], nodes[1:]
		setMaintenance(t, `"maxUnavailable": 3`)
		first.awaitPhase(t, v1alpha1.MaintenanceWorking)
		rest[1].awaitDue(t, v1alpha1.ReasonMaintenanceQueued, first.name)
		first.fails.Store(true)
		for _, n := range rest {
			n.awaitDue(t, v1alpha1.ReasonRolloutHalted, "it broke")
		}

		// An autoscaler takes the failed node away, and a node that comes later shows that the halt stands.
		first.stop()
		for _, object := range []client.Object{&corev1.Node{}, &v1alpha1.GPUNode{}} {
			object.SetName(first.name)
			must(t, cluster.Delete(t.Context(), object))
		}
		rest = append(rest, startNode(t, pool(t)+"-3", first.kind))
		for _, n := range slices.Backward(rest) {
			n.awaitDue(t, v1alpha1.ReasonRolloutHalted, first.name)
			n.wantPod(t, true)
		}

		patchPolicy(t, `{"metadata": {"annotations": {"`+v1alpha1.AnnotationRetry+`": "1"}}}`)
		for _, n := range rest {
			n.succeeds.Store(true)
		}
		for _, n := range rest {
			n.awaitPhase(t, v1alpha1.MaintenanceDone)
		}
	}, operation.Repair)
}

// A restart of the runtime evicts no pod, so no disruption budget can block it.
func TestABlockedDrainGivesWayAndIsTriedAgain(t *testing.T) {
	forEachKind(t, 2, func(t *testing.T, nodes []*node) {
		budget := &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: pool(t)},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"on": nodes[0].name}}},
		}
		must(t, cluster.Create(t.Context(), budget))
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}
		must(t, cluster.Status().Update(t.Context(), budget))

		setMaintenance(t, `"drainTimeout": "10s"`)
		nodes[0].awaitDue(t, v1alpha1.ReasonDrainDeferred, budget.Name)
		nodes[0].awaitPhase(t, v1alpha1.MaintenanceRequested)
		nodes[1].awaitPhase(t, v1alpha1.MaintenanceWorking)
		nodes[0].wantPod(t, true)

		must(t, cluster.Delete(t.Context(), budget))
		nodes[1].succeeds.Store(true)
		nodes[0].awaitPhase(t, v1alpha1.MaintenanceWorking)
	}, operation.Runtime)
}

func TestOnlyAWindowOrARequestStartsANode(t *testing.T) {
	forEachKind(t, 1, func(t *testing.T, nodes []*node) {
		n := nodes[0]
		setMaintenance(t, fmt.Sprintf(`"windows": [{"schedule": "0 %d * * *", "duration": "1h"}]`, (time.Now().UTC().Hour()+12)%24))
		n.awaitDue(t, v1alpha1.ReasonMaintenanceQueued, "the window that opens on")
		setMaintenance(t, `"windows": null, "start": "OnRequest"`)
		n.awaitDue(t, v1alpha1.ReasonMaintenanceQueued, "only on request")
		n.wantPod(t, true)
		setMaintenance(t, `"windows": [{"schedule": "* * * * *", "duration": "1h"}], "start": "Automatic"`)
		n.awaitPhase(t, v1alpha1.MaintenanceWorking)
	})
}
