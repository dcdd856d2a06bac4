package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/install"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/classes"
	"github.com/gpuwright/gpuwright/internal/cluster/openshift"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Proposal is what a user is about to install and apply.
type Proposal struct {
	Plan     *install.Plan
	Policies []v1alpha1.GPUPolicy
	// Registries asks a mirror what it has.
	Registries *oci.Registries
}

// Examine checks an installation, or else what the cluster would do with the proposal.
func (d *Doctor) Examine(ctx context.Context, proposal *Proposal) error {
	objects, err := install.Objects(ctx, d.cluster.Namespace, proposal.Plan.Values)
	if err != nil {
		return err
	}
	proposed := &podTemplate(objects[slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "DaemonSet" })]).Spec
	var workloads []*unstructured.Unstructured
	var missing []string
	for _, object := range objects {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(object.GroupVersionKind())
		if err := d.cluster.Get(ctx, client.ObjectKeyFromObject(object), live); err == nil && podTemplate(live) != nil {
			workloads = append(workloads, live)
		} else if err != nil && apiclient.IgnoreAbsent(err) == nil && !optional(object) {
			missing = append(missing, object.GetKind()+" "+object.GetName())
		}
	}
	if d.Installed = len(workloads) > 0; !d.Installed {
		if err := d.BeforeInstall(ctx, Preflight{Objects: objects}); err != nil {
			return err
		}
		return d.checkOutside(ctx, proposed, proposal.Plan.DriverImage, proposal)
	}

	d.checkVersion()
	state, err := overview.Collect(ctx, d.cluster, d.cluster.Namespace)
	if err != nil && !errors.Is(err, overview.ErrNotInstalled) {
		return err
	}
	// Another release's chart may hold other objects.
	if len(missing) > 0 && (state == nil || state.Version == version.Version) {
		d.add(wholeCluster, d.word(findings.New(v1alpha1.ReasonInstallationIncomplete, "These are missing: %s", strings.Join(missing, ", "))))
	}
	if state == nil {
		return nil
	}
	d.check(fmt.Sprintf("gpuwright %s is running in namespace %s", state.Version, state.Namespace), state.Problems...)
	d.checkNodes(state)
	if proposal.Plan.Mirror == "" && !proposal.Plan.Preloaded {
		proposed = state.AgentPod
	}
	return errors.Join(d.checkDowngrade(ctx), d.checkOutside(ctx, proposed, "", proposal),
		d.checkAdmission(ctx, workloads), d.checkPolicies(ctx), d.checkRuntimeClass(ctx, state), d.checkKubeVirt(ctx, state), d.checkStuckPods(ctx, state))
}

// optional is true of what chart values can turn off. The values of an installation are not known here.
func optional(object *unstructured.Unstructured) bool {
	return object.GetLabels()[v1alpha1.LabelComponent] == "metrics" && object.GetKind() != "Service"
}

// checkAdmission finds what would refuse the next pod, although those that run are fine.
func (d *Doctor) checkAdmission(ctx context.Context, workloads []*unstructured.Unstructured) error {
	var refusals []findings.Outcome
	for _, workload := range workloads {
		more, err := d.tryPod(ctx, workload, podTemplate(workload))
		if err != nil {
			return err
		}
		refusals = append(refusals, more...)
	}
	if openshift.LacksSCC(ctx, d.cluster, d.cluster.Namespace) {
		refusals = append(refusals, d.word(findings.New(v1alpha1.ReasonSCCMissing, "The service account %s may not use the SCC privileged", v1alpha1.AgentName)))
	}
	d.check(admissionPassed, refusals...)
	return nil
}

func (d *Doctor) checkNodes(state *overview.Overview) {
	ready := 0
	for i := range state.Nodes {
		node := &state.Nodes[i]
		if node.State == findings.Ready {
			ready++
		} else {
			d.add("node/"+node.Name, node.Outcome)
		}
		for _, outcome := range node.Findings {
			d.add("node/"+node.Name, outcome)
		}
	}
	if ready > 0 {
		d.check(text.Count(ready, "GPU node") + " ready")
	}
	if len(state.Nodes) == 0 {
		d.add(wholeCluster, d.word(noGPUNodes(len(d.nodes))))
	}
}

func noGPUNodes(nodes int) *v1alpha1.Finding {
	return findings.New(v1alpha1.ReasonNoGPUNodes, "The cluster has %s, and gpuwright has found an NVIDIA GPU on none", text.Count(nodes, "node"))
}

func (d *Doctor) checkPolicies(ctx context.Context) error {
	var policies v1alpha1.GPUPolicyList
	if err := d.cluster.List(ctx, &policies); err != nil {
		return apiclient.IgnoreAbsent(err)
	}
	for _, policy := range policies.Items {
		if ready, _ := findings.OfCondition(&policy.Status.ExplainedConditions, v1alpha1.ConditionReady); ready.Reason != "" && ready.State != findings.Ready {
			d.add("gpupolicy/"+policy.Name, ready)
		}
	}
	return nil
}

func (d *Doctor) checkRuntimeClass(ctx context.Context, state *overview.Overview) error {
	class, err := classes.RuntimeClass(ctx, d.cluster)
	if class != nil || err != nil {
		return err
	}
	var handlers []string
	for i := range state.Nodes {
		if runtime := state.Nodes[i].Runtime; runtime != nil {
			handlers = append(handlers, fmt.Sprintf("%q", runtime.DefaultHandler))
		}
	}
	slices.Sort(handlers)
	if handlers = slices.Compact(handlers); len(handlers) > 1 || slices.Contains(handlers, `""`) {
		d.add(wholeCluster, d.word(findings.New(v1alpha1.ReasonRuntimeClassMissing,
			"Pods that name the RuntimeClass nvidia are refused. None can be made, as the GPU nodes' default handlers are %s",
			strings.ReplaceAll(strings.Join(handlers, ", "), `""`, "unknown"))))
	}
	return nil
}
