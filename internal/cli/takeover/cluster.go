package takeover

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// Cluster is what holds for all nodes.
type Cluster struct {
	client   client.Client
	policies policy.Set
	// handlers is by RuntimeClass.
	handlers map[string]string
	// hasPlugin is true if NVIDIA's operator has a device plugin to give a node.
	hasPlugin bool
}

// Open reads it.
func Open(ctx context.Context, cluster client.Client) (*Cluster, error) {
	var policies v1alpha1.GPUPolicyList
	var classes nodev1.RuntimeClassList
	var sets appsv1.DaemonSetList
	if err := cluster.List(ctx, &policies); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, errors.New("gpuwright is not installed: run `gpuwright install` first")
	} else if err := errors.Join(err, cluster.List(ctx, &classes), cluster.List(ctx, &sets)); err != nil {
		return nil, err
	}
	c := &Cluster{client: cluster, policies: policy.NewSet(policies.Items), handlers: map[string]string{}}
	for i := range classes.Items {
		c.handlers[classes.Items[i].Name] = classes.Items[i].Handler
	}
	c.hasPlugin = slices.ContainsFunc(sets.Items, func(set appsv1.DaemonSet) bool { return handover.IsPlugin(&set.Spec.Template.Spec) })
	return c, nil
}

// GPUNodes names them, in order.
func (c *Cluster) GPUNodes(ctx context.Context) (names []string, err error) {
	var gpuNodes v1alpha1.GPUNodeList
	err = c.client.List(ctx, &gpuNodes)
	for i := range gpuNodes.Items {
		names = append(names, gpuNodes.Items[i].Name)
	}
	slices.Sort(names)
	return names, err
}

// OutOfReach names the nodes that have the label of NVIDIA's plugin, and are not among these GPU nodes.
func (c *Cluster) OutOfReach(ctx context.Context, gpuNodes []string) (names []string, err error) {
	var nodes corev1.NodeList
	err = c.client.List(ctx, &nodes, client.MatchingLabels{v1alpha1.LabelDeployDevicePlugin: "true"})
	for i := range nodes.Items {
		if name := nodes.Items[i].Name; !slices.Contains(gpuNodes, name) {
			names = append(names, name)
		}
	}
	return names, err
}

// Node is one look at a node.
type Node struct {
	node          *corev1.Node
	gpuNode       *v1alpha1.GPUNode
	record        *handover.Record
	pods, gpuPods []corev1.Pod
	operands      handover.Operands
}

// ReadNode reads a node.
func (c *Cluster) ReadNode(ctx context.Context, name string) (*Node, error) {
	n := &Node{node: &corev1.Node{}, gpuNode: &v1alpha1.GPUNode{}}
	// The Node is first: the controller changes it before the GPUNode, which then cannot be the older.
	err := c.client.Get(ctx, client.ObjectKey{Name: name}, n.node)
	if err == nil {
		err = c.client.Get(ctx, client.ObjectKey{Name: name}, n.gpuNode)
	}
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%q is not a GPU node: `gpuwright status` lists them", name)
	} else if err != nil {
		return nil, err
	}
	if n.record, err = handover.Read(&n.node.ObjectMeta); err != nil {
		return nil, err
	}
	if n.pods, err = gpupods.Pods(ctx, c.client, name); err != nil {
		return nil, err
	}
	n.operands = handover.FindOperands(n.pods)
	n.gpuPods, err = gpupods.GPUPods(ctx, c.client, name)
	return n, err
}

// Operated reports whether NVIDIA's operator has its device plugin or its driver on the node.
func (n *Node) Operated() bool {
	return n.operands.Plugin != nil || n.gpuNode.Spec.Handover.Step != "" || n.gpuNode.Spec.Handover.DriverPod
}

// awaitsOtherPlugin reports whether the agent stands aside for a plugin that does not run.
func (n *Node) awaitsOtherPlugin() bool {
	other := n.gpuNode.Status.OtherPlugin
	return n.gpuNode.Status.BlockedBy(v1alpha1.ReasonRivalPlugin) && (other != nil && other.Absent || other == nil && n.gpuNode.Spec.Handover.PlatformPlugin)
}

func (n *Node) hasDRADriver() bool { return n.node.Labels[labelDRADriver] == "true" }

// Theirs reports whether the node would lose its GPUs without NVIDIA's operator.
func (n *Node) Theirs() bool { return n.Operated() || n.hasDRADriver() }

// Moved reports whether a move has been asked for, and not undone.
func (n *Node) Moved() bool { return !n.record.Unmoved() }

func (n *Node) ready() findings.Outcome {
	if ready, generation := findings.OfCondition(&n.gpuNode.Status.ExplainedConditions, v1alpha1.ConditionReady); generation == n.gpuNode.Generation {
		return ready
	}
	return waiting("Waiting for gpuwright's controller")
}

// Aim gives a node its goal.
func (c *Cluster) Aim(ctx context.Context, name string, goal handover.Stage) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := c.ReadNode(ctx, name)
		if err != nil {
			return err
		}
		if n.record.Unmoved() {
			n.record.Resources, n.record.Sliced = n.resources(), n.sliced()
		}
		wanted := n.node.DeepCopy()
		n.record.Aim(goal, rand.Text())
		n.record.Write(&wanted.ObjectMeta)
		return c.client.Patch(ctx, wanted, apiclient.LockedMergeFrom(n.node))
	})
}
