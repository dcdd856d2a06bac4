package preview

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// forecast asks the agent's own plan what a node would do under another spec.
type forecast struct {
	effect Node
	// operations has one for each of the effect's.
	operations []operation.Operation
}

func newForecast(node *corev1.Node, gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved) *forecast {
	f, report := &forecast{effect: Node{Name: node.Name}}, &gpuNode.Status.Report
	in := plan.InputFrom(gpuNode)
	before := plan.Make(in)
	in.Records, in.Spec, in.Facts.Runtime = before.Records, resolved.Spec, guessRuntime(gpuNode, &resolved.Spec.Runtime)
	in.Spec.Orders = gpuNode.Spec.Orders
	// A policy may ask for CDI and DRA at once, and the node then follows it after the runtime's restart.
	if in.Facts.Runtime.Change != nil && in.Spec.Runtime.EnableCDI {
		in.Facts.Injection = &v1alpha1.Injection{Method: v1alpha1.InjectionCDI}
	}

	// The controller chooses the image, and the agent has it from its spec.
	f.refuse(driverimage.Ignored(&resolved.Driver, report))
	if intent := driverimage.Intend(&resolved.Driver, node, report); intent.Source != nil && !resolved.SkipsDriverChanges {
		in.Spec.Driver = v1alpha1.NodeDriver{Change: resolved.DriverChange, Target: &v1alpha1.DriverBuild{DriverChoice: intent.Source.Choice}}
	} else if intent.Obstacle != nil && intent.Obstacle.Reason == v1alpha1.ReasonDriverUnavailable {
		f.refuse(intent.Obstacle)
	}
	after := plan.Make(in)
	for _, kind := range operation.Kinds {
		if kind == operation.Repair {
			f.addRepairs(in)
		} else {
			f.add(kind, after)
		}
	}
	if f.refuse(after.Refusal); after.Refusal == nil {
		f.compareOffers(before, after)
	}
	return f
}

func (f *forecast) refuse(problem *v1alpha1.Finding) {
	if problem != nil {
		f.effect.Problems = append(f.effect.Problems, findings.Explain(problem))
	}
}

// add returns the plan's request of this kind if the node could make it, or nil.
func (f *forecast) add(kind *operation.Kind, planned *plan.Plan) *operation.Request {
	request := planned.Requests[kind]
	if request == nil || request == operation.Undecided {
		return nil
	}
	if request.Problem != nil {
		f.refuse(request.Problem)
		return nil
	}
	op, gpus := operation.Operation{Kind: kind, Maintenance: &request.Maintenance}, request.Indices
	for i := range planned.Devices {
		if op.Reach() == operation.NamedPods && planned.Devices[i].PCIAddress == request.GPU {
			gpus = []int32{planned.Devices[i].Index}
		}
	}
	f.operations = append(f.operations, op)
	f.effect.Operations = append(f.effect.Operations, Operation{
		Kind: kind.Name, Summary: request.Summary, WholeNode: op.Reach() >= operation.GPUPods || len(gpus) == len(planned.Devices), GPUs: gpus, Pods: []Pod{},
	})
	return request
}

// addRepairs plans for each faulty card in turn, since a node requests one repair at a time.
func (f *forecast) addRepairs(in plan.Input) {
	faults := in.Facts.Faults
	for i := range in.Facts.Devices {
		key := in.Facts.Devices[i].Key()
		fault, faulty := faults[key]
		if !faulty {
			continue
		}
		in.Facts.Faults = map[string]facts.Fault{key: fault}
		request := f.add(operation.Repair, plan.Make(in))
		if request == nil {
			continue
		}
		if request.Recovery == v1alpha1.RecoveryReboot { // which is a try for every card
			return
		}
		fault.ResetTried, fault.Repairs = true, fault.Repairs+1
		in.Facts.Faults = map[string]facts.Fault{key: fault}
		next := plan.Make(in)
		if reboot := next.Requests[operation.Repair]; reboot != nil && reboot.Recovery == v1alpha1.RecoveryReboot {
			reboot.Summary = "Reboots the node, if that reset does not help."
			f.add(operation.Repair, next)
		}
	}
}

// compareOffers finds the cards that would be hidden, offered or shared anew with no operation, or moved to or from DRA.
func (f *forecast) compareOffers(before, after *plan.Plan) {
	for i := range after.Devices {
		was, d := &before.Devices[i], &after.Devices[i]
		switch {
		case d.Rule.Hidden && !was.Rule.Hidden:
			f.effect.Hide = append(f.effect.Hide, d.Index)
		case was.Rule.Hidden && !d.Rule.Hidden:
			f.effect.Offer = append(f.effect.Offer, d.Index)
		}
		offer := d.Rule.Offer()
		if offer.Passthrough != "" && offer.Passthrough == was.Offer.Passthrough && d.Rule.ResourceName == was.Rule.ResourceName {
			continue // only the node knows the usual name
		}
		if !d.Rule.Hidden && (before.Policy.DRA != after.Policy.DRA || !d.NeedsSplit && !reflect.DeepEqual(was.Offer, offer)) {
			f.addOfferChange(d.Index, describeOffer(was.Offer, before.Policy.DRA), describeOffer(offer, after.Policy.DRA))
		}
	}
}

func (f *forecast) addOfferChange(index int32, from, to string) {
	changes := f.effect.OfferChanges
	at := slices.IndexFunc(changes, func(change OfferChange) bool { return change.From == from && change.To == to })
	if at < 0 {
		at, changes = len(changes), append(changes, OfferChange{From: from, To: to})
	}
	changes[at].GPUs = append(changes[at].GPUs, index)
	f.effect.Reshare, f.effect.OfferChanges = append(f.effect.Reshare, index), changes
}

func describeOffer(offer v1alpha1.GPUOffer, dra bool) string {
	var parts []string
	if offer.MIGOnDemand {
		parts = append(parts, "MIG devices on demand")
	} else if offer.MIG != "" {
		parts = append(parts, fmt.Sprintf("MIG devices with %s naming", offer.MIG))
	}
	if slicing := offer.TimeSlicing; slicing != nil {
		parts = append(parts, fmt.Sprint(slicing.Replicas, " time slices"))
		if slicing.Placement != "" {
			parts = append(parts, strings.ToLower(string(slicing.Placement)))
		}
		if slicing.FailRequestsGreaterThanOne {
			parts = append(parts, "at most one for a container")
		}
	}
	if offer.Passthrough != "" {
		parts = append(parts, "passed through to "+string(offer.Passthrough))
	}
	if offer.MPS != nil {
		parts = append(parts, fmt.Sprint(offer.MPS.Replicas, " MPS replicas"))
	}
	if shares := offer.MemoryShares; shares != nil {
		parts = append(parts, "memory shares of "+shares.Size)
	}
	described := cmp.Or(strings.Join(parts, ", "), "whole")
	if offer.ResourceName != "" {
		described += " as " + string(offer.ResourceName)
	}
	if dra {
		described += " through DRA"
	}
	return described
}

// guessRuntime stands in for the agent's reading of the runtime's files, which only the node has.
func guessRuntime(gpuNode *v1alpha1.GPUNode, after *v1alpha1.NodeRuntime) facts.Runtime {
	before, report, guess := &gpuNode.Spec.Runtime, &gpuNode.Status.Report, facts.Runtime{Compared: true}
	if report.Runtime == nil || report.Runtime.Name != "containerd" { // gpuwright restarts no other
		return guess
	}
	// From containerd 2, CDI is on by default.
	cdiOptional := strings.HasPrefix(strings.TrimPrefix(report.Runtime.Version, "v"), "1.7")
	usesCDI := report.Injection != nil && report.Injection.Method == v1alpha1.InjectionCDI
	edited := slices.ContainsFunc(report.HostChanges, func(change v1alpha1.HostChange) bool { return change.Kind == "Edit" })
	asked := report.RuntimeChange
	wasToEndCDI := asked.Pending() && !asked.SparesPods
	switch {
	case cdiOptional && usesCDI && edited && !after.EnableCDI && (before.EnableCDI || wasToEndCDI):
		guess.Change = &facts.RuntimeChange{Purpose: "the restart", EndsCDI: true}
	case cdiOptional && !usesCDI && after.EnableCDI && !before.EnableCDI,
		(after.Handler != before.Handler || after.HandlerIsDefault != before.HandlerIsDefault) && (after.Handler != "" || edited),
		asked.Pending() && (after.Asks() || !before.Asks()):
		guess.Change = &facts.RuntimeChange{Purpose: "the restart"}
	}
	return guess
}
