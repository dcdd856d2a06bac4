// Package driverpods plans each node's driver pods, and keeps their DaemonSets.
package driverpods

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/openshift"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// Pods plans, makes and deletes the driver pods.
type Pods struct {
	Client client.Client
	// Live reads what is too rarely needed to be cached.
	Live      client.Reader
	Namespace string
	// Repository is for policies that name none.
	Repository string

	toolkits openshift.ToolkitSource
}

// Plan is a node's driver spec, and the pods that it names.
type Plan struct {
	Spec v1alpha1.NodeDriver
	// Obstacle is why the node cannot have what the policy asks for.
	Obstacle *v1alpha1.Finding
	// Awaited is true if the obstacle may go with no change to the node or the policies.
	Awaited bool
	pods    map[string]corev1.PodSpec
}

// Plan works out a node's driver spec. The GPUNode is nil for a node that is new.
func (p *Pods) Plan(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved) (*Plan, error) {
	gpuNode = cmp.Or(gpuNode, &v1alpha1.GPUNode{})
	report, wanted := &gpuNode.Status.Report, &resolved.Driver
	intent := driverimage.Intend(wanted, node, report)
	plan := &Plan{Obstacle: intent.Obstacle, pods: map[string]corev1.PodSpec{}}
	plan.Spec = v1alpha1.NodeDriver{Mode: intent.Mode, NoCache: wanted.Cache != nil && !*wanted.Cache}
	if report.ManagedDriver == nil || report.Platform == nil || intent.Mode == v1alpha1.DriverModeHost {
		return plan, nil
	}

	pod, err := p.podFor(ctx, node, report, wanted)
	if err != nil {
		return nil, err
	}
	build := func(image *driverimage.Image) (*v1alpha1.DriverBuild, error) {
		if pod.Image = image; driverimage.NeedsToolkit(node, report) && pod.Toolkit == "" && wanted.PackageMirror == nil && !image.Choice.Precompiled {
			return nil, fmt.Errorf("the image stream %s has no image for the node's OS release %s", openshift.ToolkitStreamKey, report.Platform.OSTreeVersion)
		}
		name, spec := pod.Build()
		plan.pods[name] = spec
		return &v1alpha1.DriverBuild{DriverChoice: image.Choice, Pod: name, Kernel: report.Platform.Kernel}, nil
	}
	if intent.Image != nil {
		if plan.Spec.Target, err = build(intent.Image); err != nil {
			plan.Obstacle, plan.Awaited = driverimage.CannotInstall(report, err), true
		} else {
			plan.Spec.Change = resolved.DriverChange
		}
	}
	if current := currentChoice(gpuNode, wanted); current != nil && (plan.Spec.Target == nil || plan.Spec.Target.ID() != current.ID()) {
		plan.Spec.Fallback = &v1alpha1.DriverBuild{DriverChoice: *current}
		if image, err := driverimage.Choose(*current, report); err == nil {
			built, _ := build(image)
			plan.Spec.Fallback = cmp.Or(built, plan.Spec.Fallback)
		}
	}
	return plan, nil
}

// currentChoice finds the driver that a node has. The node gives only an ID and a version: the image comes from
// what we have written ourselves, or from the policy if the GPUNode has been deleted since.
func currentChoice(gpuNode *v1alpha1.GPUNode, wanted *v1alpha1.DriverPolicy) *v1alpha1.DriverChoice {
	have := gpuNode.Status.ManagedDriver
	candidates := []v1alpha1.DriverChoice{wanted.DriverChoice, {Version: have.Version}}
	candidates[0].Version = have.Version
	for _, earlier := range []*v1alpha1.DriverBuild{gpuNode.Spec.Driver.Target, gpuNode.Spec.Driver.Fallback} {
		if earlier != nil {
			candidates = append(candidates, earlier.DriverChoice)
		}
	}
	for i := range candidates {
		if candidates[i].ID() == have.ID {
			return &candidates[i]
		}
	}
	return nil
}

// podFor gathers all that shapes a node's driver pods but their image.
func (p *Pods) podFor(ctx context.Context, node *corev1.Node, report *v1alpha1.Report, wanted *v1alpha1.DriverPolicy) (*driverimage.Pod, error) {
	var agents appsv1.DaemonSet
	if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: v1alpha1.AgentName}, &agents); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	like := &agents.Spec.Template.Spec
	pod := &driverimage.Pod{
		Node: node.Name, Repository: p.Repository, Mirror: driverimage.MirrorOf(like), Platform: *report.Platform, Policy: wanted,
		PullSecrets: like.ImagePullSecrets, PriorityClassName: like.PriorityClassName,
	}
	if !driverimage.NeedsToolkit(node, report) {
		return pod, nil
	}
	cluster, err := p.toolkits.Get(ctx, p.Live)
	pod.Toolkit, pod.ClusterProxy, pod.ClusterCA = cluster.Images[report.Platform.OSTreeVersion], cluster.Proxy, cluster.HasCA
	return pod, err
}
