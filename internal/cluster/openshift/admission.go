package openshift

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// NamespaceAnnotations keep the agents from being confined to the cluster's default node selector.
func NamespaceAnnotations() map[string]string {
	return map[string]string{"openshift.io/node-selector": ""}
}

// LacksSCC asks about the agent's account, since a dry run passes on the strength of the caller's own rights.
func LacksSCC(ctx context.Context, cluster client.Client, namespace string) bool {
	const group = "security.openshift.io"
	if _, err := cluster.RESTMapper().RESTMapping(schema.GroupKind{Group: group, Kind: "SecurityContextConstraints"}); err != nil {
		return false
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   "system:serviceaccount:" + namespace + ":" + v1alpha1.AgentName,
		Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: "use", Group: group, Resource: "securitycontextconstraints", Name: "privileged",
		},
	}}
	return cluster.Create(ctx, review) == nil && !review.Status.Allowed
}
