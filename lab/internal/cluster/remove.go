package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpuwright/gpuwright/lab/internal/addons"
	"github.com/gpuwright/gpuwright/lab/internal/node"
)

// Remove cuts the power of nodes and deletes their disks, Node objects and pods, and the add-ons that no other node has.
func (l Lab) Remove(ctx context.Context, names []string) error {
	return l.exclusively(ctx, func() error {
		s, err := l.running()
		if err != nil {
			return err
		}
		var nodes []node.Node
		for _, name := range names {
			n, err := l.Node(name)
			if err != nil {
				return err
			}
			nodes = append(nodes, n)
		}
		return l.removeNodes(ctx, s, nodes)
	})
}

func (l Lab) removeNodes(ctx context.Context, s state, nodes []node.Node) error {
	client, err := l.controlPlane(s).Client()
	if err != nil {
		return err
	}
	var failures error
	for _, n := range nodes {
		if err := errors.Join(n.Destroy(ctx), deleteNode(ctx, client, n.Spec.Name)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("remove node %s: %w", n.Spec.Name, err))
			continue
		}
		l.log.Printf("removed node %s", n.Spec.Name)
	}
	remaining, err := l.nodes()
	if err != nil {
		return errors.Join(failures, err)
	}
	for _, name := range newAddons(nodes, remaining) {
		failures = errors.Join(failures, addons.Remove(ctx, client.RESTClient(), name))
	}
	return failures
}

// deleteNode deletes the pods too, for which Kubernetes would wait a minute, and after the Node, so that none comes back.
func deleteNode(ctx context.Context, client *corev1client.CoreV1Client, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := client.Nodes().Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	pods, err := client.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if err := client.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
