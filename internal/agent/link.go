package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
)

const patchTimeout = 15 * time.Second

// Link is the agent's whole use of the API server, DRA aside: it watches one GPUNode and patches that object's status.
// Nothing waits for it, so the node goes on working while the API server is away.
type Link struct {
	client rest.Interface
	// config is for DRA, which has its own client.
	config  *rest.Config
	name    string
	outages apiclient.Outages

	node      atomic.Pointer[v1alpha1.GPUNode]
	pending   atomic.Pointer[addressedReport]
	published atomic.Bool
	dirty     chan struct{}
}

// addressedReport keeps a report made for a deleted GPUNode from reaching its successor.
type addressedReport struct {
	nodeUID types.UID
	report  v1alpha1.Report
	// endsPause is the ID of the pause request that is withdrawn in the same write.
	endsPause string
}

// NewLink returns a link to the GPUNode of this name.
func NewLink(config *rest.Config, name string) (*Link, error) {
	l := &Link{config: rest.CopyConfig(config), name: name, dirty: make(chan struct{}, 1)}
	l.config.Wrap(l.outages.Wrap)
	var err error
	l.client, err = apiclient.New(l.config)
	return l, err
}

// Node returns the GPUNode as last seen, or nil.
func (l *Link) Node() *v1alpha1.GPUNode { return l.node.Load() }

// Publish has the report written, if it differs from the one that is there, and withdraws the pause request that has this ID.
func (l *Link) Publish(nodeUID types.UID, report v1alpha1.Report, endsPause string) {
	l.pending.Store(&addressedReport{nodeUID, report, endsPause})
	signal(l.dirty)
}

// Published reports whether the GPUNode has held a report of this process.
func (l *Link) Published() bool { return l.published.Load() }

// status is empty while there is no GPUNode.
func (l *Link) status() *v1alpha1.GPUNodeStatus { return &cmp.Or(l.Node(), &v1alpha1.GPUNode{}).Status }

// requestPause takes the place of any earlier request.
func (l *Link) requestPause(ctx context.Context, request v1alpha1.PauseRequest) error {
	return l.patchStatus(ctx, fmt.Appendf(nil, `{"status": {"pauseRequest": {"id": %q, "replacement": %t}}}`, request.ID, request.Replacement))
}

func (l *Link) patchStatus(ctx context.Context, patch []byte) error {
	return l.client.Patch(types.MergePatchType).Resource(apiclient.GPUNodes).Name(l.name).SubResource("status").Timeout(patchTimeout).Body(patch).Do(ctx).Error()
}

// AwaitRepair gives the GPUNode a moment to show a repair at work, and the controller one to tell of it.
func (l *Link) AwaitRepair(ctx context.Context, id string) {
	_ = wait.PollUntilContextTimeout(ctx, time.Second/10, patchTimeout, true, func(context.Context) (bool, error) {
		status := l.status()
		last := len(status.Incidents) - 1
		return status.Repair.In(v1alpha1.MaintenanceWorking) && status.Repair.ID == id && last >= 0 &&
			status.Incidents[last].Reason == v1alpha1.ReasonRepairStarted && status.Incidents[last].ID == status.AnnouncedIncident, nil
	})
}

// Run watches and writes until ctx ends. It calls changed when there is a new spec or a new pause request.
func (l *Link) Run(ctx context.Context, changed func()) {
	seen := func(object any) {
		node, _ := object.(*v1alpha1.GPUNode)
		if old := l.node.Swap(node); old == nil || old.UID != node.UID || old.Generation != node.Generation ||
			node.Status.PauseRequest != nil && !reflect.DeepEqual(old.Status.PauseRequest, node.Status.PauseRequest) {
			changed()
		}
		signal(l.dirty)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(l.client, apiclient.GPUNodes, "", fields.OneTermEqualSelector("metadata.name", l.name)),
		ObjectType:    &v1alpha1.GPUNode{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    seen,
			UpdateFunc: func(_, object any) { seen(object) },
			DeleteFunc: func(any) { l.node.Store(nil) },
		},
	})
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { informer.RunWithContext(ctx) })

	retry := firstRetry
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.dirty:
		case <-again:
		}
		if err := l.write(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("the report was not written", "retryIn", retry, "err", err)
			again, retry = time.After(retry), min(2*retry, resync)
		} else {
			again, retry = nil, firstRetry
		}
	}
}

func (l *Link) write(ctx context.Context) error {
	node, pending := l.node.Load(), l.pending.Load()
	if node == nil || pending == nil || pending.nodeUID != node.UID {
		return nil
	}
	wanted := new(*node)
	if wanted.Status.Report = pending.report; node.Status.PauseRequest != nil && node.Status.PauseRequest.ID == pending.endsPause {
		wanted.Status.PauseRequest = nil
	}
	if !equality.Semantic.DeepEqual(node.Status, wanted.Status) {
		patch, err := client.MergeFrom(node).Data(wanted)
		if err != nil {
			return err
		}
		if err := l.patchStatus(ctx, patch); err != nil {
			return err
		}
		slog.Info("reported", "healthy", pending.report.Count(v1alpha1.GPUHealthy), "gpus", len(pending.report.GPUs), "blocker", pending.report.Blocker)
	}
	l.published.Store(true)
	return nil
}
