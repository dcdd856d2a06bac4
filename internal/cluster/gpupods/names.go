package gpupods

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
)

// FindNames reads them, for one node or for all. Without gpuwright there are none.
func FindNames(ctx context.Context, reader client.Reader, node string) (gpuresources.Names, error) {
	var gpuNodes v1alpha1.GPUNodeList
	var options []client.ListOption
	if node != "" {
		options = append(options, client.MatchingFields{"metadata.name": node})
	}
	err := reader.List(ctx, &gpuNodes, options...)
	return gpuresources.NamesOn(gpuNodes.Items...), apiclient.IgnoreAbsent(err)
}

// ClaimsGPU reports whether a pod has a claim that has been given a GPU, or asks for one.
func ClaimsGPU(ctx context.Context, reader client.Reader, pod *corev1.Pod) (bool, error) {
	var names []*string
	for _, claim := range pod.Spec.ResourceClaims {
		names = append(names, claim.ResourceClaimName)
	}
	for _, claim := range pod.Status.ResourceClaimStatuses {
		names = append(names, claim.ResourceClaimName)
	}
	for _, name := range names {
		var claim resourcev1.ResourceClaim
		if name == nil {
			continue
		}
		if err := reader.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: *name}, &claim); apiclient.IgnoreAbsent(err) != nil || isForGPU(&claim) {
			return err == nil, err
		}
	}
	return false, nil
}

func isForGPU(claim *resourcev1.ResourceClaim) bool {
	if given := claim.Status.Allocation; given != nil {
		return slices.ContainsFunc(given.Devices.Results, func(result resourcev1.DeviceRequestAllocationResult) bool { return result.Driver == v1alpha1.DRADriver })
	}
	ours := func(class string) bool { return class == v1alpha1.DeviceClassGPU || class == v1alpha1.DeviceClassMIG }
	return slices.ContainsFunc(claim.Spec.Devices.Requests, func(request resourcev1.DeviceRequest) bool {
		return request.Exactly != nil && ours(request.Exactly.DeviceClassName) ||
			slices.ContainsFunc(request.FirstAvailable, func(choice resourcev1.DeviceSubRequest) bool { return ours(choice.DeviceClassName) })
	})
}
