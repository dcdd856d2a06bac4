package preview

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// forecast works out from a node's report which operations its agent would request. It has a method for each kind that a policy can bring about.
type forecast struct {
	node     *corev1.Node
	gpuNode  *v1alpha1.GPUNode
	report   *v1alpha1.Report
	resolved *policy.Resolved

	effect Node
	// operations has one for each of the effect's.
	operations []operation.Operation
}

func (f *forecast) add(kind *operation.Kind, request v1alpha1.Maintenance, gpus []int32, format string, args ...any) {
	op := operation.Operation{Kind: kind, Maintenance: &request}
	f.operations = append(f.operations, op)
	f.effect.Operations = append(f.effect.Operations, Operation{
		Kind: kind.Name, Summary: fmt.Sprintf(format, args...), WholeNode: op.Reach() >= operation.GPUPods || len(gpus) == len(f.report.GPUs), GPUs: gpus, Pods: []Pod{},
	})
}

func (f *forecast) refuse(problem *v1alpha1.Finding) {
	if problem != nil {
		f.effect.Problems = append(f.effect.Problems, findings.Explain(problem))
	}
}

func (f *forecast) repair() {
	health, asked := &f.resolved.Spec.Health, f.report.Repair
	for _, gpu := range f.report.GPUs {
		fault := gpu.Fault
		if gpu.State != v1alpha1.GPUUnhealthy || fault == nil || !health.Allows(fault.Recovery) || fault.Repairs >= health.RepairLimit() {
			continue
		}
		if asked.In(v1alpha1.MaintenancePreparing) && asked.GPU == gpu.PCIAddress && asked.Problem != nil && health.Allows(asked.Recovery) {
			f.refuse(findings.FromAgent(asked.Problem))
			continue
		}
		mayReboot := health.Allows(v1alpha1.RecoveryReboot)
		reboot := v1alpha1.Maintenance{Purpose: "the reboot", Recovery: v1alpha1.RecoveryReboot}
		if fault.Recovery == v1alpha1.RecoveryReboot || mayReboot && asked.Pending() && asked.GPU == gpu.PCIAddress && asked.Recovery == v1alpha1.RecoveryReboot {
			f.add(operation.Repair, reboot, nil, "Reboots the node for GPU %d.", gpu.Index)
			return
		}
		f.add(operation.Repair, v1alpha1.Maintenance{Purpose: "the reset", Recovery: v1alpha1.RecoveryReset}, []int32{gpu.Index}, "Resets GPU %d.", gpu.Index)
		if mayReboot && fault.Repairs+1 < health.RepairLimit() {
			f.add(operation.Repair, reboot, nil, "Reboots the node, if that reset does not help.")
		}
	}
}

func (f *forecast) driver() {
	f.refuse(driverimage.Ignored(&f.resolved.Driver, f.report))
	switch intent := driverimage.Intend(&f.resolved.Driver, f.node, f.report); {
	case intent.Disrupts(f.report) && !f.resolved.SkipsDriverChanges:
		request := v1alpha1.Maintenance{ID: f.resolved.DriverChange, Purpose: "the change"}
		if from, to := f.report.ManagedDriver.Version, intent.Image.Choice.Version; from == to {
			f.add(operation.Driver, request, nil, "Reloads driver %s with other settings.", to)
		} else {
			f.add(operation.Driver, request, nil, "Changes driver %s to %s.", from, to)
		}
	case intent.Obstacle != nil && intent.Obstacle.Reason == v1alpha1.ReasonDriverUnavailable:
		f.refuse(intent.Obstacle)
	}
}

// cards finds the cards that would be hidden, offered, shared anew or given another MIG layout.
func (f *forecast) cards() {
	rules, report := f.resolved.Spec.GPUs, f.report
	for i := range report.GPUs {
		// The agent takes the rules as a whole or not at all.
		gpu := &report.GPUs[i]
		if rule := gpu.RuleOf(rules); !rule.Hidden && rule.Offer().MIG != "" && gpu.UUID != "" && !gpu.MIGCapable {
			f.refuse(findings.New(v1alpha1.ReasonPolicyDoesNotFit, "spec.gpus[%d] does not fit GPU %d (%s): it has no MIG", v1alpha1.RuleFor(rules, gpu), gpu.Index, gpu.Product))
			return
		}
	}
	var split []int32
	switched := (f.resolved.Spec.Allocation == v1alpha1.AllocationDRA) != (report.DRA != nil)
	for i := range report.GPUs {
		gpu := &report.GPUs[i]
		if hidden, was := gpu.HiddenBy(rules), gpu.State == v1alpha1.GPUHidden; hidden && !was {
			f.effect.Hide = append(f.effect.Hide, gpu.Index)
		} else if was && !hidden {
			f.effect.Offer = append(f.effect.Offer, gpu.Index)
		}
		switch before, after := gpu.RuleOf(f.gpuNode.Spec.GPUs), gpu.RuleOf(rules); {
		case after.Hidden:
		case changesLayout(gpu, &before, &after, report.Refusal == nil && !report.Rearranging()):
			split = append(split, gpu.Index)
		case switched || !reflect.DeepEqual(gpu.Offer, after.Offer()):
			f.effect.Reshare = append(f.effect.Reshare, gpu.Index)
		}
	}
	if len(split) > 0 {
		request := v1alpha1.Maintenance{Purpose: "the change", Indices: split}
		if report.MIGChange.Pending() && reflect.DeepEqual(rules, f.gpuNode.Spec.GPUs) {
			request.ID = report.MIGChange.ID // which may be halted
		}
		f.add(operation.MIG, request, split, "Changes the MIG layout of GPUs %v, if it fits them.", split)
	}
}

// changesLayout goes by what the card has. Only a named layout cannot be counted from here, and is taken to change unless the card follows it already.
func changesLayout(gpu *v1alpha1.GPU, before, after *v1alpha1.GPURule, followsBefore bool) bool {
	switch {
	case after.MIGLayout == v1alpha1.MIGLayoutExisting:
		return false
	case after.MIGLayout == v1alpha1.MIGLayoutDisabled:
		return gpu.Offer.MIG != "" || gpu.HasProblem(v1alpha1.ReasonMIGEnabled)
	case after.MIGLayout != "":
		return !followsBefore || before.MIGLayout != after.MIGLayout
	case len(after.MIG) == 0:
		return gpu.Offer.MIG != "" && (!followsBefore || before.MIGLayout != v1alpha1.MIGLayoutExisting)
	}
	has := map[string]int32{}
	for _, device := range gpu.MIGDevices {
		has[device.Profile]++
	}
	return !maps.Equal(has, after.MIG)
}

func (f *forecast) runtime() {
	before, after, runtime := &f.gpuNode.Spec.Runtime, &f.resolved.Spec.Runtime, f.report.Runtime
	if runtime == nil || runtime.Name != "containerd" { // gpuwright restarts no other
		return
	}
	request := v1alpha1.Maintenance{ID: after.ChangeID(), Purpose: "the restart", SparesPods: true}
	// From containerd 2, CDI is on by default.
	cdiOptional := strings.HasPrefix(strings.TrimPrefix(runtime.Version, "v"), "1.7")
	usesCDI := f.report.Injection != nil && f.report.Injection.Method == v1alpha1.InjectionCDI
	edited := slices.ContainsFunc(f.report.HostChanges, func(change v1alpha1.HostChange) bool { return change.Kind == "Edit" })
	asked := f.report.RuntimeChange
	wasToEndCDI := asked.Pending() && !asked.SparesPods
	switch {
	case cdiOptional && usesCDI && edited && !after.EnableCDI && (before.EnableCDI || wasToEndCDI):
		request.SparesPods = false
		f.add(operation.Runtime, request, nil, "Restarts containerd without CDI, which the GPU pods need in order to restart.")
	case cdiOptional && !usesCDI && after.EnableCDI && !before.EnableCDI,
		(after.Handler != before.Handler || after.HandlerIsDefault != before.HandlerIsDefault) && (after.Handler != "" || edited),
		asked.Pending() && (after.Asks() || !before.Asks()):
		f.add(operation.Runtime, request, nil, "Restarts containerd with other settings, where the distribution lets gpuwright edit them. Pods keep running.")
	}
}
