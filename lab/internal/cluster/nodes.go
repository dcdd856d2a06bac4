package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuwright/gpuwright/lab/internal/addons"
	"github.com/gpuwright/gpuwright/lab/internal/mirror"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/node"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

const bootTimeout = 3 * time.Minute

// Add adds nodes to the lab and waits until they are Ready. If that fails, none of them is left.
func (l Lab) Add(ctx context.Context, nodes []spec.Node) error {
	return l.exclusively(ctx, func() error {
		s, err := l.running()
		if err != nil {
			return err
		}
		return l.addNodes(ctx, s, nodes)
	})
}

// Reboot reboots a node and waits until it is Ready again. A hard reboot is a power cut.
func (l Lab) Reboot(ctx context.Context, name string, hard bool) error {
	s, err := l.running()
	if err != nil {
		return err
	}
	n, err := l.Node(name)
	if err != nil {
		return err
	}
	oldBootID, err := n.Reboot(ctx, hard)
	if err != nil {
		return fmt.Errorf("reboot %s: %w", name, err)
	}
	return l.waitForBoot(ctx, s, n, oldBootID)
}

func (l Lab) addNodes(ctx context.Context, s state, specs []spec.Node) error {
	if s.Parts.Crun == "" && slices.ContainsFunc(specs, spec.Node.NeedsCrun) {
		return errors.New("this lab has no crun: give `lab up` a node with that oci-runtime")
	}
	existing, err := l.nodes()
	if err != nil {
		return err
	}
	added, err := l.planNodes(s, existing, specs)
	if err != nil {
		return err
	}
	client, err := l.controlPlane(s).Client()
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, name := range newAddons(added, existing) {
		group.Go(func() error { return addons.Install(groupCtx, client.RESTClient(), name) })
	}
	for _, n := range added {
		group.Go(func() error {
			if err := errors.Join(n.Create(groupCtx, s.CA), l.mirror().Set(n.Slot, mirror.On)); err != nil {
				return fmt.Errorf("create node %s: %w", n.Spec.Name, err)
			}
			if err := n.PowerOn(groupCtx); err != nil {
				return err
			}
			if err := l.waitForBoot(groupCtx, s, n, ""); err != nil {
				return err
			}
			return l.introduce(groupCtx, s, n)
		})
	}
	if err = group.Wait(); err != nil {
		err = errors.Join(err, l.removeNodes(context.WithoutCancel(ctx), s, added))
	}
	return err
}

func (l Lab) planNodes(s state, existing []node.Node, specs []spec.Node) ([]node.Node, error) {
	if err := checkRoom(len(existing), len(specs)); err != nil {
		return nil, err
	}
	var added []node.Node
	var slot network.Slot
	for _, wanted := range specs {
		if slices.ContainsFunc(existing, func(n node.Node) bool { return n.Spec.Name == wanted.Name }) {
			return nil, fmt.Errorf("lab %q already has a node %s: pick another name", l.name, wanted.Name)
		}
		slot++
		for slices.ContainsFunc(existing, func(n node.Node) bool { return n.Slot == slot }) {
			slot++
		}
		added = append(added, node.Node{
			Dir:              l.path(nodesDir, wanted.Name),
			Spec:             wanted.For(s.Spec.Kubernetes),
			Slot:             slot,
			Kubernetes:       s.Spec.Kubernetes,
			Parts:            s.Parts,
			Security:         l.securityModule(),
			ToolsDir:         s.ToolsDir,
			Hub:              s.Hub,
			Cgroup:           s.Cgroup.Child("node-" + wanted.Name),
			SupervisorCgroup: s.daemonCgroup().Child("supervisor-" + wanted.Name),
		})
	}
	return added, nil
}

// newAddons returns the add-ons that some of nodes have and none of others.
func newAddons(nodes, others []node.Node) []string {
	var names []string
	for _, n := range nodes {
		name := n.Addon()
		if name != "" && !slices.Contains(names, name) && !slices.ContainsFunc(others, func(o node.Node) bool { return o.Addon() == name }) {
			names = append(names, name)
		}
	}
	return names
}

func checkRoom(existing, added int) error {
	if existing+added > network.MaxNodes {
		return fmt.Errorf("a lab has addresses for %d nodes, not %d", network.MaxNodes, existing+added)
	}
	return nil
}

// introduce does for a new node's Node object what its distribution's own agents would.
func (l Lab) introduce(ctx context.Context, s state, n node.Node) error {
	if len(n.Annotations()) == 0 {
		return nil
	}
	client, err := l.controlPlane(s).Client()
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": n.Annotations()}})
	if err != nil {
		return err
	}
	_, err = client.Nodes().Patch(ctx, n.Spec.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// waitForBoot waits until the node, in another boot than oldBootID, can take pods that reach the API server.
func (l Lab) waitForBoot(ctx context.Context, s state, n node.Node, oldBootID string) error {
	client, err := l.controlPlane(s).Client()
	if err != nil {
		return err
	}
	err = wait.Until(ctx, bootTimeout, func(ctx context.Context) error {
		if err := n.CheckPower(); err != nil {
			return wait.Abort(err)
		}
		uptime, err := n.Uptime()
		if err != nil {
			return errors.New("it has not booted")
		}
		if uptime.BootID == oldBootID {
			return errors.New("it has not shut down: try `lab reboot --hard`")
		}
		object, err := client.Nodes().Get(ctx, n.Spec.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("its kubelet has not registered: %w", err)
		}
		if err := checkReady(object, uptime.BootID); err != nil {
			return err
		}
		if err := network.Reach(ctx, uptime.Init, net.JoinHostPort(network.APIServiceIP, "443")); err != nil {
			return fmt.Errorf("its kube-proxy does not route services: %w", err)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("node %s did not become Ready: %w%s", n.Spec.Name, err, n.Journal(ctx))
	}
	l.log.Printf("%s is Ready", n.Spec.Name)
	return nil
}

func checkReady(object *corev1.Node, bootID string) error {
	if object.Status.NodeInfo.BootID != bootID {
		return errors.New("its kubelet has not reported since the boot")
	}
	i := slices.IndexFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	if i < 0 {
		return errors.New("it has no Ready condition")
	}
	if ready := object.Status.Conditions[i]; ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("its kubelet says: %s", ready.Message)
	}
	for _, taint := range object.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return fmt.Errorf("it still has the taint %s", taint.Key)
		}
	}
	return nil
}
