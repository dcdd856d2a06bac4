// Package teardown undoes what the controller and the agents have done. `gpuwright uninstall` and the chart's
// pre-delete hook both run it, and it can be run again from any point.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/classes"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/gpulabels"
)

// DefaultPatience outlasts an agent that is waiting on a hung card.
const DefaultPatience = 45 * time.Second

// restartPatience is added for an agent that says that it is restarting the runtime. All has to fit in the deadline of the chart's hook.
const restartPatience = 75 * time.Second

// Item is something that is removed, or that stays.
type Item struct {
	// Node is set for what is on a host or on a Node object.
	Node string `json:"node,omitempty"`
	What string `json:"what"`
	// Why is set for what stays.
	Why string `json:"why,omitempty"`
	// NeedsAction is true if it was meant to go, and will not go by itself.
	NeedsAction bool `json:"needsAction,omitempty"`
}

// Result is what an uninstall did, or would do.
type Result struct {
	Removed   []Item `json:"removed"`
	Remaining []Item `json:"remaining"`
}

// Teardown is one run.
type Teardown struct {
	Client    client.Client
	Namespace string
	// Patience bounds each wait, for a node that has died and does not show it yet.
	Patience time.Duration
	DryRun   bool
	// Busy holds the nodes that have GPU pods, for a dry run, which asks no agent.
	Busy     map[string]bool
	Progress func(message string)

	Result
	// DriversKept is true if a driver pod has to stay, and its namespace with it.
	DriversKept bool
	// givenUp holds the nodes that have used up our patience once.
	givenUp map[string]bool
	// asked holds the nodes whose agents have answered, and neededDrivers the pods that those still need.
	asked         map[string]bool
	neededDrivers []string
	// driverKeptOn holds the nodes that keep a driver of ours, from a pod or from the cache.
	driverKeptOn map[string]bool
}

// Run stops the controller first, since it would put back what the later steps remove,
// and the agents before the labels go, since one label is what keeps them off nodes with no GPU.
func (t *Teardown) Run(ctx context.Context) error {
	t.givenUp, t.asked, t.Result = map[string]bool{}, map[string]bool{}, Result{Removed: []Item{}, Remaining: []Item{}}
	t.driverKeptOn = map[string]bool{}
	if t.DryRun { // whatever a step writes then changes nothing
		t.Client = client.NewDryRunClient(t.Client)
	}
	for _, step := range []struct {
		doing string
		run   func(context.Context) error
	}{
		{"stopping the controller", func(ctx context.Context) error {
			return t.stop(ctx, &appsv1.Deployment{}, v1alpha1.ComponentController)
		}},
		{"having the agents undo their changes", t.cleanHosts},
		{"stopping the agents", func(ctx context.Context) error { return t.stop(ctx, &appsv1.DaemonSet{}, v1alpha1.ComponentAgent) }},
		{"removing the driver pods", t.removeDrivers},
		{"taking the labels off the nodes", t.cleanNodes},
		{"removing what the controller made", t.cleanCluster},
	} {
		t.Progress(step.doing)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.doing, err)
		}
	}
	return nil
}

// Remove deletes an object, if it is there, and notes that.
func (t *Teardown) Remove(ctx context.Context, object client.Object) error {
	kind, err := t.Client.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	if err = t.Client.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); err == nil {
		t.Removed = append(t.Removed, Item{What: kind.Kind + " " + object.GetName()})
	}
	return apiclient.IgnoreAbsent(err)
}

// await returns when done says so, or patience has run out.
func await(ctx context.Context, patience time.Duration, done func() (bool, error)) error {
	err := wait.PollUntilContextTimeout(ctx, time.Second/2, patience, true, func(context.Context) (bool, error) { return done() })
	if wait.Interrupted(err) {
		return ctx.Err()
	}
	return err
}

// livePods returns a component's pods that are on nodes that are up.
func (t *Teardown) livePods(ctx context.Context, component string) (live []corev1.Pod, err error) {
	var pods corev1.PodList
	var nodes corev1.NodeList
	if err := t.Client.List(ctx, &pods, client.InNamespace(t.Namespace), client.MatchingLabels(v1alpha1.ComponentLabels(component))); err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	if err := t.Client.List(ctx, &nodes); err != nil {
		return nil, err
	}
	up := map[string]bool{}
	for i := range nodes.Items {
		up[nodes.Items[i].Name] = findings.NodeReady(&nodes.Items[i])
	}
	for _, pod := range pods.Items {
		if up[pod.Spec.NodeName] && !t.givenUp[pod.Spec.NodeName] {
			live = append(live, pod)
		}
	}
	return live, nil
}

func (t *Teardown) stop(ctx context.Context, workload client.Object, component string) error {
	workload.SetNamespace(t.Namespace)
	workload.SetName(v1alpha1.AppName + "-" + component)
	if err := t.Remove(ctx, workload); err != nil || t.DryRun {
		return err
	}
	var pods []corev1.Pod
	err := await(ctx, t.Patience, func() (gone bool, err error) {
		pods, err = t.livePods(ctx, component)
		return len(pods) == 0, err
	})
	for i := range pods {
		t.givenUp[pods[i].Spec.NodeName] = true
	}
	return err
}

func (t *Teardown) cleanNodes(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := t.Client.List(ctx, &nodes); err != nil {
		return err
	}
	var failures []error
	for i := range nodes.Items {
		node := &nodes.Items[i]
		failures = append(failures, client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error { return t.cleanNode(ctx, node) })))
	}
	return errors.Join(failures...)
}

// cleanNode leaves node up to date when it fails, for the next try.
func (t *Teardown) cleanNode(ctx context.Context, node *corev1.Node) error {
	wanted := node.DeepCopy()
	gpulabels.Remove(&wanted.ObjectMeta)
	nodemarks.UnmarkNoGPU(wanted)
	nodemarks.SetTaint(wanted, false)
	handedBack, stranded := t.handBack(wanted)
	if equality.Semantic.DeepEqual(wanted, node) && !nodemarks.HasCondition(node) {
		t.Remaining = append(t.Remaining, stranded...)
		return nil
	}
	if !t.DryRun {
		if err := t.Client.Patch(ctx, wanted, apiclient.LockedMergeFrom(node)); err != nil {
			key := client.ObjectKeyFromObject(node)
			*node = corev1.Node{}
			return errors.Join(err, t.Client.Get(ctx, key, node))
		}
		if err := nodemarks.RemoveCondition(ctx, t.Client, wanted); err != nil {
			return err
		}
	}
	t.Removed = append(t.Removed, Item{Node: node.Name, What: "gpuwright's labels on the Node"})
	t.Removed, t.Remaining = append(t.Removed, handedBack...), append(t.Remaining, stranded...)
	return nil
}

func (t *Teardown) cleanCluster(ctx context.Context) error {
	objects := []client.Object{&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: v1alpha1.AppName}}}
	class, err := classes.RuntimeClass(ctx, t.Client)
	if err != nil {
		return err
	}
	if class != nil && v1alpha1.IsOurs(class) {
		objects = append(objects, class)
	} else if class != nil {
		if err := classes.SetBypassed(ctx, t.Client, class, false); err != nil {
			return err
		}
	}
	for _, class := range classes.DeviceClasses() {
		class.Labels = nil
		if err := t.Client.Get(ctx, client.ObjectKeyFromObject(class), class); apiclient.IgnoreAbsent(err) != nil {
			return err
		} else if err == nil && v1alpha1.IsOurs(class) {
			objects = append(objects, class)
		}
	}
	var gpuNodes v1alpha1.GPUNodeList
	if err := t.Client.List(ctx, &gpuNodes); apiclient.IgnoreAbsent(err) != nil {
		return err
	}
	for i := range gpuNodes.Items {
		objects = append(objects, &gpuNodes.Items[i])
	}
	for _, object := range objects {
		if err := t.Remove(ctx, object); err != nil {
			return err
		}
	}
	return nil
}
