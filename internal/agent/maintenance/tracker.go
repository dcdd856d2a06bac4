package maintenance

import (
	"reflect"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	stateFormat = 1

	// workTimeout keeps a node from holding its place in the budget for ever.
	workTimeout = 45 * time.Minute
	// shortestRound gives the kubelet time to forget the pods that have gone.
	shortestRound = 30 * time.Second
	// maxBoots lets the work resume after a power cut, and ends it if it is what brings the node down.
	maxBoots = 3
)

// Request is something disruptive that a step would like to do.
type Request struct {
	ID, Purpose string
	// Recovery and GPU are a repair's, and Indices a MIG change's. Pods lists the pods to be evicted.
	Recovery v1alpha1.Recovery
	GPU      string
	Indices  []int32
	Pods     v1alpha1.PodNames
	// SparesPods is true if pods outlive the work.
	SparesPods bool
	// Prepared is true once all is done that can be done with the GPUs in service. Obstacle may say why not.
	Prepared bool
	Obstacle *v1alpha1.Finding
	// Busy says what on the host still uses the GPUs, once the pods have gone.
	Busy func() *v1alpha1.Finding
	// WorkingGPUs is how many work now, and so have to afterwards.
	WorkingGPUs int
}

type record struct {
	v1alpha1.Maintenance
	// The rest is set when the work begins.
	WorkingGPUs int       `json:"workingGPUs,omitempty"`
	BootID      string    `json:"bootID,omitempty"`
	Boots       int       `json:"boots,omitempty"`
	Since       time.Time `json:"since,omitzero"`
}

// Tracker remembers the node's latest maintenance of one kind.
type Tracker struct {
	file   string
	root   host.Root
	record record
	// stepped is true if the kind's own code has taken a step since the engine last looked.
	stepped bool
}

// Open reads what an earlier agent left. With host.ErrDamagedState it also returns a tracker that works.
func Open(root host.Root, kind *operation.Kind) (*Tracker, error) {
	var saved record
	if err := root.LoadState(kind.StateFile, stateFormat, &saved); err != nil {
		return &Tracker{file: kind.StateFile, root: root}, err
	}
	return &Tracker{file: kind.StateFile, root: root, record: saved}, nil
}

// Advance takes the next step toward a request, or drops what is under way if that is nil or another.
func (t *Tracker) Advance(request *Request, grant *v1alpha1.MaintenanceGrant, now time.Time) error {
	next := t.record
	t.stepped = true
	switch {
	case request == nil && next.In(v1alpha1.MaintenanceDone): // the proof that other nodes wait for
	case request == nil:
		next = record{}
	case request.ID == next.ID && next.In(v1alpha1.MaintenanceFailed):
	case t.Working(request.ID):
		next.carryOn(t.root.BootID(), now)
	default:
		next = t.approach(request, grant, now)
	}
	return t.save(next)
}

func (t *Tracker) approach(request *Request, grant *v1alpha1.MaintenanceGrant, now time.Time) record {
	next := record{Maintenance: v1alpha1.Maintenance{ID: request.ID, Purpose: request.Purpose, Recovery: request.Recovery, GPU: request.GPU, Indices: request.Indices, Pods: request.Pods, SparesPods: request.SparesPods}}
	switch withheld := t.record.ID == request.ID && t.record.SparesPods == request.SparesPods && t.record.In(v1alpha1.MaintenanceDraining); {
	case !request.Prepared:
		next.Phase, next.Problem = v1alpha1.MaintenancePreparing, request.Obstacle
	case !grant.Allows(request.ID):
		next.Phase = v1alpha1.MaintenanceRequested
	case !withheld:
		next.Phase, next.Round = v1alpha1.MaintenanceDraining, now.UnixMilli()
	case grant.DrainedRound != t.record.Round:
		next.Phase, next.Round = v1alpha1.MaintenanceDraining, t.record.Round
	case len(request.Pods) > 0 && now.Sub(time.UnixMilli(t.record.Round)) > shortestRound: // one was admitted as the round began
		next.Phase, next.Round = v1alpha1.MaintenanceDraining, now.UnixMilli()
	default:
		next.Round = t.record.Round
		if next.Phase, next.Problem = v1alpha1.MaintenanceDraining, request.Busy(); next.Problem == nil {
			next.Phase, next.WorkingGPUs = v1alpha1.MaintenanceWorking, request.WorkingGPUs
			next.BootID, next.Boots, next.Since = t.root.BootID(), 1, now
		}
	}
	return next
}

func (r *record) carryOn(bootID string, now time.Time) {
	if r.BootID != bootID {
		r.BootID, r.Boots, r.Since = bootID, r.Boots+1, now
	}
	if r.Boots > maxBoots {
		r.Phase, r.Problem = v1alpha1.MaintenanceFailed, findings.New(v1alpha1.ReasonMaintenanceFailed, "The node went down %d times during it", maxBoots)
	} else if now.Sub(r.Since) > workTimeout {
		r.Phase, r.Problem = v1alpha1.MaintenanceFailed, findings.New(v1alpha1.ReasonMaintenanceFailed, "It did not finish in %.0f minutes", workTimeout.Minutes())
	}
}

// End reports the result of the work: a failure, or nil.
func (t *Tracker) End(failure *v1alpha1.Finding) error {
	next := t.record
	if next.Phase, next.Problem = v1alpha1.MaintenanceDone, failure; failure != nil {
		next.Phase = v1alpha1.MaintenanceFailed
	}
	return t.save(next)
}

// Rename is for work whose aim has changed on the way.
func (t *Tracker) Rename(id string) error {
	next := t.record
	next.ID = id
	return t.save(next)
}

func (t *Tracker) save(next record) error {
	if reflect.DeepEqual(next, t.record) {
		return nil
	}
	if err := t.root.SaveState(t.file, stateFormat, next); err != nil {
		return err
	}
	t.record = next
	return nil
}

// Working reports whether the maintenance with this ID may disrupt the node now.
func (t *Tracker) Working(id string) bool {
	return t.record.ID == id && t.record.In(v1alpha1.MaintenanceWorking)
}

// Rebooted reports whether the node has started again since the work began.
func (t *Tracker) Rebooted() bool { return t.record.Boots > 1 }

// WorkingGPUs is how many GPUs worked when the work began.
func (t *Tracker) WorkingGPUs() int { return t.record.WorkingGPUs }

// Report returns the latest maintenance, or nil.
func (t *Tracker) Report() *v1alpha1.Maintenance {
	if t.record.ID == "" {
		return nil
	}
	return t.record.DeepCopy()
}
