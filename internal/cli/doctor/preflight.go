package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/install"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// accountDelay is how long a new namespace may take to get its default service account.
const accountDelay = 15 * time.Second

// Preflight says what the cluster would do with an install.
type Preflight struct {
	Objects []*unstructured.Unstructured
	// Provisional leaves out what depends on the namespace, for an install that will change that and check again.
	Provisional bool
}

// BeforeInstall checks the version, the caller's rights, and admission. Values that the API server
// finds invalid are an error, since they are no fault of the cluster's.
func (d *Doctor) BeforeInstall(ctx context.Context, preflight Preflight) error {
	if d.checkVersion(); !d.OK {
		return nil
	}
	namespace := install.Namespace(d.cluster.Namespace)
	// Helm keeps its records in Secrets.
	objects := []client.Object{&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, GenerateName: "gpuwright-"}}}
	err := d.cluster.Get(ctx, client.ObjectKeyFromObject(namespace), &corev1.Namespace{})
	if apierrors.IsNotFound(err) {
		objects = append(objects, namespace)
	}
	exists := err == nil
	for _, object := range preflight.Objects {
		objects = append(objects, object.DeepCopy())
	}

	var denied []string
	var refusals []findings.Outcome
	for _, object := range objects {
		kind, _ := d.cluster.GroupVersionKindFor(object)
		err := d.dryRun(ctx, object)
		if lacksRights(err) {
			denied = append(denied, kind.Kind)
		} else if refusals, err = d.appendRefusal(refusals, kind.Kind+" "+object.GetName(), err); err != nil {
			return err
		}
	}
	if slices.Sort(denied); len(denied) > 0 {
		d.add(wholeCluster, d.word(findings.New(v1alpha1.ReasonRightsMissing, "Your account may not create these: %s", strings.Join(slices.Compact(denied), ", "))))
		return nil
	}
	d.check("You have the rights to install")
	if err := d.checkDowngrade(ctx); err != nil {
		return err
	}

	for _, object := range preflight.Objects {
		if template := podTemplate(object); template != nil {
			try := d.tryPod
			if !exists {
				try = d.tryElsewhere
			}
			more, err := try(ctx, object, template)
			if err != nil {
				return err
			}
			refusals = append(refusals, more...)
			d.checkPlacement(object.GetKind(), template)
		}
	}
	if preflight.Provisional {
		refusals = slices.DeleteFunc(refusals, func(o findings.Outcome) bool { return o.Reason != v1alpha1.ReasonPrivilegedDisallowed })
	}
	d.check(admissionPassed, refusals...)
	return nil
}

func (d *Doctor) checkDowngrade(ctx context.Context) error {
	loss, err := install.WhatWouldBeLost(ctx, d.cluster.Config, d.cluster.Namespace)
	if loss != nil {
		d.add(wholeCluster, d.word(loss))
	}
	return err
}

const admissionPassed = "Admission accepts gpuwright's pods"

func lacksRights(err error) bool {
	return apierrors.IsForbidden(err) && slices.ContainsFunc([]string{" cannot create ", " cannot patch ", "attempting to grant RBAC"},
		func(words string) bool { return strings.Contains(err.Error(), words) })
}

// dryRun applies the chart's objects, which may exist, and creates the others.
func (d *Doctor) dryRun(ctx context.Context, object client.Object) error {
	if rendered, ok := object.(*unstructured.Unstructured); ok {
		return d.cluster.Apply(ctx, client.ApplyConfigurationFromUnstructured(rendered), client.DryRunAll, client.FieldOwner(v1alpha1.AppName), client.ForceOwnership)
	}
	return d.cluster.Create(ctx, object, client.DryRunAll)
}

// appendRefusal sorts a dry run's error into nothing, a finding, or an error of our own.
func (d *Doctor) appendRefusal(refusals []findings.Outcome, what string, err error) ([]findings.Outcome, error) {
	// What is not found is a namespace or a role that the install would have made by then.
	if err == nil || apierrors.IsNotFound(err) || lacksRights(err) {
		return refusals, nil
	}
	finding := findings.OfRefusal(what, err.Error())
	switch {
	case finding == nil:
		return refusals, nil
	case finding.Reason != v1alpha1.ReasonAdmissionRefused || apierrors.IsForbidden(err) || strings.Contains(err.Error(), "denied") || strings.Contains(err.Error(), "webhook"):
		return append(refusals, d.word(finding)), nil
	case apierrors.IsInvalid(err):
		return nil, fmt.Errorf("the chart values are wrong, and the cluster is as it was: %s", text.Line(err.Error(), 1000))
	}
	return nil, err
}

func podTemplate(object *unstructured.Unstructured) *corev1.PodTemplateSpec {
	fields, found, _ := unstructured.NestedMap(object.Object, "spec", "template")
	template := &corev1.PodTemplateSpec{}
	if !found || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, template) != nil {
		return nil
	}
	return template
}

// tryPod dry-runs a workload's pod, since PodSecurity, SCCs and quotas look only at pods.
func (d *Doctor) tryPod(ctx context.Context, workload *unstructured.Unstructured, template *corev1.PodTemplateSpec) ([]findings.Outcome, error) {
	pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
	pod.Namespace, pod.GenerateName = workload.GetNamespace(), workload.GetName()+"-"
	running := d.cluster.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName}, &corev1.ServiceAccount{}) == nil
	if !running {
		// The chart brings the account, and the quota that GKE wants for these priority classes.
		pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, pod.Spec.PriorityClassName = "", "", ""
	}
	var err error
	_ = wait.PollUntilContextTimeout(ctx, time.Second/4, accountDelay, true, func(context.Context) (bool, error) {
		err = d.dryRun(ctx, pod.DeepCopy())
		return err == nil || findings.OfRefusal("", err.Error()) != nil, nil
	})
	if running && err != nil && strings.Contains(err.Error(), "exceeded quota") {
		return nil, nil // a quota that our own pods fill exactly is in order
	}
	return d.appendRefusal(nil, "The "+template.Labels[v1alpha1.LabelComponent]+"'s pod", err)
}

// tryElsewhere stands other namespaces in for one that does not exist yet. Their own PodSecurity levels and
// quotas would not apply to ours, and a policy that refuses us in only one of them may not either.
func (d *Doctor) tryElsewhere(ctx context.Context, workload *unstructured.Unstructured, template *corev1.PodTemplateSpec) ([]findings.Outcome, error) {
	var first []findings.Outcome
	admitted := false
	for _, namespace := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
		moved := workload.DeepCopy()
		moved.SetNamespace(namespace)
		refusals, err := d.appendRefusal(nil, moved.GetKind()+" "+moved.GetName(), d.dryRun(ctx, moved.DeepCopy()))
		if err == nil && len(refusals) == 0 {
			refusals, err = d.tryPod(ctx, moved, template)
		}
		switch {
		case err != nil:
			return nil, err
		case len(refusals) == 0:
			admitted = true
		case refusals[0].Reason == v1alpha1.ReasonPrivilegedDisallowed:
			return refusals, nil
		case refusals[0].Reason == v1alpha1.ReasonAdmissionRefused && first == nil:
			first = []findings.Outcome{d.word(findings.New(refusals[0].Reason,
				"Tried in namespace %s, as %s does not exist yet. %s", namespace, d.cluster.Namespace, refusals[0].Evidence))}
		}
	}
	if admitted && first != nil {
		first[0] = first[0].As(findings.Warning)
	}
	return first, nil
}

// checkPlacement only warns, since a node may yet be added.
func (d *Doctor) checkPlacement(kind string, template *corev1.PodTemplateSpec) {
	if kind != "Deployment" {
		return // a node that the agent cannot get onto has a GPUNode that says so
	}
	if finding := findings.OfPlacement("The controller", &template.Spec, d.nodes); finding != nil {
		d.add(wholeCluster, d.word(finding).As(findings.Warning))
	}
}
