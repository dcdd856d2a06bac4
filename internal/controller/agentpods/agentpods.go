// Package agentpods follows the agent's DaemonSet, to say why a node has no agent.
package agentpods

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const (
	retryEvery     = 20 * time.Second
	retryCondition = "gpuwright.io/PodsRefused"
)

// Agents reads the DaemonSet, its pods and its refusals.
type Agents struct {
	Client    client.Client
	Namespace string

	// known is the last refusal, or none. To look through all pods for each node that lacks one would cost their square.
	known atomic.Pointer[knownRefusal]
}

// knownRefusal holds for these versions of the DaemonSet and the events. A new pod changes the DaemonSet's status.
type knownRefusal struct {
	versions []string
	finding  *v1alpha1.Finding
}

func (a *Agents) daemonSet(ctx context.Context, options ...client.GetOption) (*appsv1.DaemonSet, error) {
	agents := &appsv1.DaemonSet{}
	if err := a.Client.Get(ctx, client.ObjectKey{Namespace: a.Namespace, Name: v1alpha1.AgentName}, agents, options...); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return agents, nil
}

// Installed returns when the DaemonSet was made, or the zero time if there is none.
func (a *Agents) Installed(ctx context.Context) (time.Time, error) {
	agents, err := a.daemonSet(ctx, client.UnsafeDisableDeepCopy)
	if agents == nil {
		return time.Time{}, err
	}
	return agents.CreationTimestamp.Time, nil
}

func (a *Agents) refusal(ctx context.Context, agents *appsv1.DaemonSet) (*v1alpha1.Finding, error) {
	var events corev1.EventList
	if err := a.Client.List(ctx, &events, client.UnsafeDisableDeepCopy); err != nil || len(events.Items) == 0 {
		return nil, err
	}
	versions := []string{agents.ResourceVersion}
	for i := range events.Items {
		versions = append(versions, events.Items[i].ResourceVersion)
	}
	slices.Sort(versions)
	if known := a.known.Load(); known != nil && slices.Equal(known.versions, versions) {
		return known.finding.DeepCopy(), nil
	}
	var pods corev1.PodList
	if err := a.Client.List(ctx, &pods, client.MatchingLabels(v1alpha1.ComponentLabels(v1alpha1.ComponentAgent)), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	finding := findings.OfAgents(agents, events.Items, pods.Items)
	a.known.Store(&knownRefusal{versions, finding})
	return finding.DeepCopy(), nil
}

// WhyAbsent says what keeps an agent's pod from being made for a node, or nil.
func (a *Agents) WhyAbsent(ctx context.Context, node *corev1.Node) (*v1alpha1.Finding, error) {
	agents, err := a.daemonSet(ctx)
	if agents == nil {
		return nil, err
	}
	if taint := findings.Untolerated(&agents.Spec.Template.Spec, node); taint != nil {
		return findings.New(v1alpha1.ReasonTaintNotTolerated, "The agent does not tolerate the node's taint %s", taint.ToString()), nil
	}
	return a.refusal(ctx, agents)
}

// Register adds the reconciler to a manager.
func (a *Agents) Register(manager ctrl.Manager) error {
	one := reconciling.AsOne()
	return ctrl.NewControllerManagedBy(manager).Named("rollout").Watches(&appsv1.DaemonSet{}, one).Watches(&corev1.Event{}, one).Complete(a)
}

// Reconcile has refused pods tried again soon. Kubernetes backs off for up to 17 minutes, but retries at any
// change to the DaemonSet, and a condition is a change that needs no right to its spec.
func (a *Agents) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	agents, err := a.daemonSet(ctx)
	if agents == nil {
		return ctrl.Result{}, err
	}
	var refusal *v1alpha1.Finding
	if agents.Status.CurrentNumberScheduled < agents.Status.DesiredNumberScheduled {
		if refusal, err = a.refusal(ctx, agents); err != nil {
			return ctrl.Result{}, err
		}
	}
	ours := func(c appsv1.DaemonSetCondition) bool { return c.Type == retryCondition }
	at := slices.IndexFunc(agents.Status.Conditions, ours)
	wanted, result := agents.DeepCopy(), ctrl.Result{}
	wanted.Status.Conditions = slices.DeleteFunc(wanted.Status.Conditions, ours)
	if refusal != nil {
		if at >= 0 {
			if wait := retryEvery - time.Since(agents.Status.Conditions[at].LastTransitionTime.Time); wait > 0 {
				return ctrl.Result{RequeueAfter: wait}, nil
			}
		}
		result.RequeueAfter = retryEvery
		wanted.Status.Conditions = append(wanted.Status.Conditions, appsv1.DaemonSetCondition{
			Type: retryCondition, Status: corev1.ConditionTrue, Reason: string(refusal.Reason), LastTransitionTime: metav1.Now(),
		})
	} else if at < 0 {
		return result, nil
	}
	return result, client.IgnoreNotFound(a.Client.Status().Patch(ctx, wanted, client.MergeFrom(agents)))
}
