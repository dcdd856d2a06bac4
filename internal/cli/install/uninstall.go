package install

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/teardown"
	"github.com/gpuwright/gpuwright/internal/model/overlay"
)

// Uninstall removes gpuwright, however it was installed, and notes in run what went and what stays.
func (r *Release) Uninstall(ctx context.Context, run *teardown.Teardown) error {
	if err := run.Run(ctx); err != nil {
		return err
	}
	run.Progress("removing the chart's objects")
	if err := r.removeObjects(ctx, run); err != nil {
		return err
	}
	if r.last != nil {
		// Whatever another release's chart has that ours does not, and Helm's own records.
		if !run.DryRun {
			if err := r.forget(); err != nil {
				return err
			}
		}
		run.Removed = append(run.Removed, teardown.Item{What: "the Helm release " + releaseName})
	}
	return r.removeNamespace(ctx, run)
}

func (r *Release) removeObjects(ctx context.Context, run *teardown.Teardown) error {
	objects, err := objectsAndHooks(ctx, r.cluster.Namespace)
	if err != nil {
		return err
	}
	var policies v1alpha1.GPUPolicyList
	if err := r.cluster.List(ctx, &policies); apiclient.IgnoreAbsent(err) != nil {
		return err
	}
	// In reverse, so that the agents' rights go before the policy that narrows them.
	for _, object := range slices.Backward(objects) {
		switch {
		case object.GetKind() == "DaemonSet" || object.GetKind() == "Deployment": // the teardown has them
		case object.GetName() == "gpupolicies."+v1alpha1.GroupVersion.Group && len(policies.Items) > 0:
			run.Remaining = append(run.Remaining, teardown.Item{
				What: fmt.Sprintf("your GPUPolicies (%d) and their CRD", len(policies.Items)),
				Why:  "a later install uses them; `kubectl delete crd " + object.GetName() + "` removes them",
			})
		default:
			if err := run.Remove(ctx, object); err != nil {
				return err
			}
		}
	}
	if secret := (&corev1.Secret{}); r.cluster.Get(ctx, client.ObjectKeyFromObject(pullSecret(r.cluster.Namespace)), secret) == nil && v1alpha1.IsOurs(secret) {
		if err := run.Remove(ctx, secret); err != nil {
			return err
		}
	}
	if run.DryRun {
		return nil
	}
	// Only those on nodes that are down are left, and they would hold the namespace for ever.
	ours, err := labels.Parse(fmt.Sprintf("%s=%s,%s!=%s", v1alpha1.LabelName, v1alpha1.AppName, v1alpha1.LabelComponent, v1alpha1.ComponentDriver))
	if err != nil {
		return err
	}
	return r.cluster.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(r.cluster.Namespace), client.MatchingLabelsSelector{Selector: ours}, client.GracePeriodSeconds(0))
}

func (r *Release) removeNamespace(ctx context.Context, run *teardown.Teardown) error {
	namespace := &corev1.Namespace{}
	if err := r.cluster.Get(ctx, client.ObjectKey{Name: r.cluster.Namespace}, namespace); err != nil {
		return client.IgnoreNotFound(err)
	}
	keep := func(why string) {
		run.Remaining = append(run.Remaining, teardown.Item{What: "Namespace " + namespace.Name, Why: why})
	}
	if !v1alpha1.IsOurs(namespace) {
		keep("gpuwright did not create it")
		return relabel(ctx, run, namespace, func(about *metav1.ObjectMeta) { overlay.Lift(about, relaxed) })
	}
	if run.DriversKept {
		keep("it holds a driver pod, and so still admits privileged ones")
		return nil
	}
	if stranger, err := r.findStranger(ctx); err != nil {
		keep(fmt.Sprintf("it may hold something of yours (%v)", err))
		return relabel(ctx, run, namespace, confine)
	} else if stranger != "" {
		keep("it holds " + stranger + ", which is not gpuwright's")
		return relabel(ctx, run, namespace, confine)
	}
	if namespace.DeletionTimestamp == nil {
		if err := run.Remove(ctx, namespace); err != nil || run.DryRun {
			return err
		}
	}
	run.Progress("waiting for Kubernetes to delete the namespace")
	bounded, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := deleteAndWait(bounded, r.cluster, namespace)
	if err != nil && ctx.Err() == nil && (wait.Interrupted(err) || bounded.Err() != nil) {
		keep("Kubernetes is still deleting it")
		return nil
	}
	return err
}

// confine takes from a namespace of ours what admits privileged pods.
func confine(about *metav1.ObjectMeta) {
	for key := range relaxed {
		delete(about.Labels, key)
	}
}

// relabel takes back what we did for PodSecurity to a namespace that stays.
func relabel(ctx context.Context, run *teardown.Teardown, namespace *corev1.Namespace, restore func(*metav1.ObjectMeta)) error {
	restored := namespace.DeepCopy()
	if restore(&restored.ObjectMeta); equality.Semantic.DeepEqual(restored, namespace) {
		return nil
	}
	run.Removed = append(run.Removed, teardown.Item{What: "gpuwright's PodSecurity label on Namespace " + namespace.Name})
	if run.DryRun {
		return nil
	}
	return run.Client.Patch(ctx, restored, client.MergeFrom(namespace))
}

// findStranger names something in our namespace that a user has put there, such as a pull secret.
func (r *Release) findStranger(ctx context.Context) (string, error) {
	server, err := r.cluster.Flags.ToDiscoveryClient()
	if err != nil {
		return "", err
	}
	server.Invalidate()
	groups, err := server.ServerPreferredNamespacedResources()
	if err != nil {
		return "", err
	}
	for _, group := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, groups) {
		for _, resource := range group.APIResources {
			var list metav1.PartialObjectMetadataList
			list.SetGroupVersionKind(schema.FromAPIVersionAndKind(group.GroupVersion, resource.Kind+"List"))
			if err := r.cluster.List(ctx, &list, client.InNamespace(r.cluster.Namespace)); apiclient.IgnoreAbsent(err) != nil {
				return "", errors.Join(errors.New("listing "+resource.Name), err)
			}
			for i := range list.Items {
				if object := &list.Items[i]; !goesWithUs(resource.Kind, object) {
					return resource.Kind + " " + object.Name, nil
				}
			}
		}
	}
	return "", nil
}

// goesWithUs is true of what is ours, what has an owner to answer for it, and what is in every namespace.
func goesWithUs(kind string, object *metav1.PartialObjectMetadata) bool {
	return kind == "Event" || v1alpha1.IsOurs(object) || len(object.OwnerReferences) > 0 ||
		strings.HasPrefix(object.Name, "sh.helm.release.v1."+releaseName+".") ||
		kind+"/"+object.Name == "Lease/"+v1alpha1.AppName || inEveryNamespace.MatchString(kind+"/"+object.Name)
}

// inEveryNamespace matches what Kubernetes and OpenShift put there.
var inEveryNamespace = regexp.MustCompile(`^(ServiceAccount/(default|builder|deployer)|ConfigMap/(kube-root-ca|openshift-service-ca)\.crt|` +
	`RoleBinding/system:(deployers|image-builders|image-pullers)|Secret/(default|builder|deployer)-(dockercfg|token)-.*)$`)
