package gpuadmin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// PausePolicy is the GPUPolicy that pauses maintenance on every node, those that join later included.
const PausePolicy = "gpuwright-pause"

// Pause creates that policy. It outranks all others, and sets nothing else.
func Pause(ctx context.Context, cluster client.Client) error {
	policy := &v1alpha1.GPUPolicy{Spec: v1alpha1.GPUPolicySpec{Priority: math.MaxInt32, Maintenance: &v1alpha1.MaintenancePolicy{Paused: true}}}
	policy.Name = PausePolicy
	err := cluster.Create(ctx, policy, client.FieldValidation(metav1.FieldValidationStrict))
	switch {
	case apierrors.IsBadRequest(err): // without its one field, the policy would only undo the others' limits
		return fmt.Errorf("the cluster's gpuwright is too old for this; upgrade it with `gpuwright install`: %w", err)
	case !apierrors.IsAlreadyExists(err):
		return err
	}
	existing := &v1alpha1.GPUPolicy{}
	if err := cluster.Get(ctx, client.ObjectKeyFromObject(policy), existing); err != nil || existing.Spec.Maintenance != nil && existing.Spec.Maintenance.Paused {
		return err
	}
	return errors.New("a GPUPolicy " + PausePolicy + " exists and does not pause: delete it, and run this again")
}

// Paused reports whether that policy is known to exist.
func Paused(ctx context.Context, cluster client.Client) bool {
	return cluster.Get(ctx, client.ObjectKey{Name: PausePolicy}, &v1alpha1.GPUPolicy{}) == nil
}

// Resume deletes that policy, and reports whether there was one.
func Resume(ctx context.Context, cluster client.Client) (wasPaused bool, err error) {
	err = cluster.Delete(ctx, &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: PausePolicy}})
	return err == nil, client.IgnoreNotFound(err)
}

// Ordered is what an order has met on one node.
type Ordered struct {
	Node string `json:"node"`
	// Pending has the purpose of each maintenance that the order covers.
	Pending []string `json:"pending"`
	// Working is the purpose of one whose work has begun, and is finished whatever the order.
	Working string `json:"working,omitempty"`
}

// OrderMaintenance gives an order for all that is pending on these nodes, in the place of any earlier one.
// With no names, it is for every node that has something pending or at work.
func OrderMaintenance(ctx context.Context, cluster client.Client, order v1alpha1.MaintenanceOrder, names []string) ([]Ordered, error) {
	var gpuNodes v1alpha1.GPUNodeList
	if err := cluster.List(ctx, &gpuNodes); err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(gpuNodes.Items, func(gpuNode v1alpha1.GPUNode) bool { return gpuNode.Name == name }) {
			return nil, fmt.Errorf("%q is not a GPU node: `gpuwright status` lists them", name)
		}
	}
	results := []Ordered{}
	for i := range gpuNodes.Items {
		gpuNode := &gpuNodes.Items[i]
		named, result, covered := slices.Contains(names, gpuNode.Name), Ordered{Node: gpuNode.Name, Pending: []string{}}, []string(nil)
		for _, op := range operation.All(gpuNode) {
			if op.Pending() {
				covered, result.Pending = append(covered, op.NameIn(order)), append(result.Pending, op.Purpose)
			} else if op.In(v1alpha1.MaintenanceWorking) {
				result.Working = op.Purpose
			}
		}
		if !named && (len(names) > 0 || len(covered) == 0 && result.Working == "") {
			continue
		}
		if len(covered) > 0 {
			wanted := gpuNode.DeepCopy()
			delete(wanted.Annotations, string(v1alpha1.OrderStart))
			delete(wanted.Annotations, string(v1alpha1.OrderCancel))
			metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, string(order), strings.Join(covered, ","))
			if err := cluster.Patch(ctx, wanted, client.MergeFrom(gpuNode)); err != nil {
				return nil, fmt.Errorf("giving the order to %s: %w", gpuNode.Name, err)
			}
		}
		results = append(results, result)
	}
	return results, nil
}
