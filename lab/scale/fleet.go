package scale

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	writers = 8
	// agents is how many nodes may answer at once. Real ones do not wait for each other.
	agents = 64
	// heartbeat is how often a kubelet writes its Node's status when nothing has changed.
	heartbeat = 5 * time.Minute
)

var (
	nodeKind    = corev1.SchemeGroupVersion.WithKind("Node")
	podKind     = corev1.SchemeGroupVersion.WithKind("Pod")
	gpuNodeKind = v1alpha1.GroupVersion.WithKind("GPUNode")
	policyKind  = v1alpha1.GroupVersion.WithKind("GPUPolicy")
)

// fleet plays the kubelets and the agents of nodes that are only objects.
type fleet struct {
	cluster client.WithWatch
	models  *models
	size    int

	mu sync.Mutex
	// ready has each GPUNode's Ready condition.
	ready map[string]metav1.ConditionStatus
}

func each(ctx context.Context, count int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// create makes the nodes, each with an agent's pod that is not ready yet, and spreads other pods over them.
func (f *fleet) create(ctx context.Context, plainPods int) error {
	if err := each(ctx, f.size, func(ctx context.Context, i int) error {
		if err := f.cluster.Create(ctx, f.models.newNode(i)); err != nil {
			return err
		}
		return f.cluster.Create(ctx, podLike(&f.models.agent, nodeName(i), nodeName(i)))
	}); err != nil {
		return err
	}
	return each(ctx, plainPods, func(ctx context.Context, i int) error {
		return f.cluster.Create(ctx, plainPod(i, nodeName(i%max(f.size, 1))))
	})
}

// serve has each node answer its GPUNode as a real one would, until ctx ends.
func (f *fleet) serve(ctx context.Context) error {
	asked := make(chan *v1alpha1.GPUNode, f.size)
	note := func(object any) {
		gpuNode, _ := object.(*v1alpha1.GPUNode)
		f.mu.Lock()
		defer f.mu.Unlock()
		if _, known := f.ready[gpuNode.Name]; !known && gpuNode.Name != RealNode && gpuNode.Name != joiningNode {
			asked <- gpuNode
		}
		f.ready[gpuNode.Name] = cmp.Or(meta.FindStatusCondition(gpuNode.Status.Conditions, v1alpha1.ConditionReady), &metav1.Condition{}).Status
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &v1alpha1.GPUNode{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, object any) { note(object) }},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				gpuNodes := &v1alpha1.GPUNodeList{}
				return gpuNodes, f.cluster.List(ctx, gpuNodes)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return f.cluster.Watch(ctx, &v1alpha1.GPUNodeList{}, &client.ListOptions{Raw: &options})
			},
		},
	})
	group, ctx := errgroup.WithContext(ctx)
	go informer.RunWithContext(ctx)
	for range agents {
		group.Go(func() error {
			for {
				select {
				case <-ctx.Done():
					return nil
				case gpuNode := <-asked:
					if err := f.answer(ctx, gpuNode); err != nil {
						return err
					}
				}
			}
		})
	}
	return group.Wait()
}

// answer reports the GPUs, makes the agent's pod ready and has the kubelet advertise them, in three writes.
func (f *fleet) answer(ctx context.Context, gpuNode *v1alpha1.GPUNode) error {
	if err := f.patchStatus(ctx, gpuNodeKind, client.ObjectKey{Name: gpuNode.Name}, f.models.newReport(gpuNode)); err != nil {
		return err
	}
	agent := &f.models.agent
	status := corev1.PodStatus{Phase: agent.Status.Phase, Conditions: agent.Status.Conditions, ContainerStatuses: agent.Status.ContainerStatuses}
	if err := f.patchStatus(ctx, podKind, client.ObjectKey{Namespace: agent.Namespace, Name: agent.GenerateName + gpuNode.Name}, status); err != nil {
		return err
	}
	gpus := fmt.Appendf(nil, `{"capacity": {%[1]q: "%[2]d"}, "allocatable": {%[1]q: "%[2]d"}}`, v1alpha1.ResourceGPU, len(f.models.report.GPUs))
	return f.patchStatus(ctx, nodeKind, client.ObjectKey{Name: gpuNode.Name}, json.RawMessage(gpus))
}

// beat has the nodes write their status in turn, until ctx ends.
func (f *fleet) beat(ctx context.Context) error {
	turns := time.NewTicker(heartbeat / time.Duration(max(f.size, 1)))
	defer turns.Stop()
	for i := 0; f.size > 0; i++ {
		select {
		case <-ctx.Done():
			return nil
		case now := <-turns.C:
			status := fmt.Appendf(nil, `{"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}`, now.UTC().Format(time.RFC3339))
			if err := f.patchStatus(ctx, nodeKind, client.ObjectKey{Name: nodeName(i % f.size)}, json.RawMessage(status)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *fleet) patchStatus(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey, status any) error {
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: key.Name, Namespace: key.Namespace}}
	object.SetGroupVersionKind(kind)
	patchType := types.StrategicMergePatchType
	if kind.Group == v1alpha1.GroupVersion.Group {
		patchType = types.MergePatchType
	}
	return f.cluster.Status().Patch(ctx, object, client.RawPatch(patchType, fmt.Appendf(nil, `{"status": %s}`, encoded)))
}

// count returns how many GPUNodes have a Ready condition of this status.
func (f *fleet) count(status metav1.ConditionStatus) (count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, ready := range f.ready {
		if ready == status {
			count++
		}
	}
	return count
}
