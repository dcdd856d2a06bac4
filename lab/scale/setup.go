package scale

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

// mostNodesByDefault is how many the chart's memory limit is meant for.
const mostNodesByDefault = 10000

// install puts the chart on the real node, and takes the models from there.
func (b *bench) install(ctx context.Context) error {
	install := []string{"run", "--", "gpuwright", "install", "--registry", b.Registry}
	if b.Nodes > mostNodesByDefault {
		install = append(install, "--set", "controller.resources.limits.memory=1Gi")
	}
	if err := b.run(ctx, install...); err != nil {
		return err
	}
	for component, model := range map[string]*corev1.Pod{v1alpha1.ComponentAgent: &b.models.agent, v1alpha1.ComponentController: &b.models.controller} {
		var pods corev1.PodList
		if err := b.cluster.List(ctx, &pods, client.InNamespace(Namespace), client.MatchingLabels(v1alpha1.ComponentLabels(component))); err != nil {
			return err
		}
		if len(pods.Items) != 1 {
			return fmt.Errorf("the %s has %d pods", component, len(pods.Items))
		}
		*model = pods.Items[0]
	}
	var gpuNode v1alpha1.GPUNode
	key := client.ObjectKey{Name: RealNode}
	err := errors.Join(b.cluster.Get(ctx, key, &b.models.node), b.cluster.Get(ctx, key, &gpuNode))
	b.models.report = gpuNode.Status.Report
	return err
}

// populate makes a cluster that the controller has never seen.
func (b *bench) populate(ctx context.Context) error {
	// They would take nodes with no kubelet for dead, and need as much of the machine as the API server does.
	if err := errors.Join(b.StopControllers(), b.stopController(ctx)); err != nil {
		return err
	}
	// A policy makes the controller match every node's labels, and keep a status over all of them.
	policy := &v1alpha1.GPUPolicy{Spec: v1alpha1.GPUPolicySpec{
		NodeSelector: &v1alpha1.NodeSelector{MatchExpressions: []v1alpha1.LabelRequirement{{Key: labelPool, Operator: "Exists"}}},
		Maintenance:  &v1alpha1.MaintenancePolicy{MaxUnavailable: new(intstr.FromString("5%"))},
	}}
	policy.Name = policyName
	if err := b.cluster.Create(ctx, policy); err != nil {
		return err
	}
	return b.create(ctx, b.Pods)
}

func (b *bench) startController(ctx context.Context) error {
	pod := podLike(&b.models.controller, "measured", RealNode)
	if err := b.cluster.Create(ctx, pod); err != nil {
		return err
	}
	b.models.controller.Name = pod.Name
	return wait.Until(ctx, patience, func(context.Context) (err error) {
		b.controller, err = findController(b.Processes())
		return err
	})
}

func (b *bench) stopController(ctx context.Context) error {
	return wait.Until(ctx, patience, func(ctx context.Context) error {
		if err := b.cluster.Delete(ctx, b.models.controller.DeepCopy()); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the controller has not gone"), err)
		}
		return nil
	})
}

// welcome does for the joining node what the controller manager would.
func (b *bench) welcome(ctx context.Context) error {
	return wait.Until(ctx, patience, func(ctx context.Context) error {
		var node corev1.Node
		if err := b.cluster.Get(ctx, client.ObjectKey{Name: joiningNode}, &node); err != nil {
			return err
		}
		node.Spec.Taints, node.Labels[labelPool] = nil, "pool-0"
		if err := b.cluster.Update(ctx, &node); err != nil {
			return err
		}
		return b.cluster.Create(ctx, podLike(&b.models.agent, joiningNode, joiningNode))
	})
}
