package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// kubeVirt is the part of KubeVirt's own object that says which devices virtual machines may ask for.
type kubeVirt struct {
	Spec struct {
		Configuration struct {
			PermittedHostDevices struct {
				PCIHostDevices []hostDevice `json:"pciHostDevices"`
			} `json:"permittedHostDevices"`
		} `json:"configuration"`
	} `json:"spec"`
}

type hostDevice struct {
	ResourceName             string `json:"resourceName"`
	ExternalResourceProvider bool   `json:"externalResourceProvider"`
}

// checkKubeVirt names the entries that its permittedHostDevices lack. It does so before KubeVirt is installed too.
func (d *Doctor) checkKubeVirt(ctx context.Context, state *overview.Overview) error {
	entries := map[string]string{}
	for i := range state.Nodes {
		for _, gpu := range state.Nodes[i].GPUs {
			if name := string(gpu.Offer.ResourceName); gpu.Offer.Passthrough == v1alpha1.KubeVirt && name != "" && gpu.State == v1alpha1.GPUHealthy {
				entries[name] = fmt.Sprintf(`{pciVendorSelector: "10DE:%s", resourceName: %s, externalResourceProvider: true}`, strings.ToUpper(gpu.PCIDeviceID), name)
			}
		}
	}
	if len(entries) == 0 {
		return nil
	}
	objects := &unstructured.UnstructuredList{}
	objects.SetGroupVersionKind(schema.GroupVersionKind{Group: "kubevirt.io", Version: "v1", Kind: "KubeVirtList"})
	if err := d.cluster.List(ctx, objects); apierrors.IsForbidden(err) {
		return nil
	} else if apiclient.IgnoreAbsent(err) != nil {
		return err
	}
	for _, object := range objects.Items {
		var found kubeVirt
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &found); err != nil {
			return err
		}
		for _, device := range found.Spec.Configuration.PermittedHostDevices.PCIHostDevices {
			if device.ExternalResourceProvider {
				delete(entries, device.ResourceName)
			}
		}
	}
	var outcomes []findings.Outcome
	if lead := "KubeVirt's permittedHostDevices lack"; len(entries) > 0 {
		if len(objects.Items) == 0 {
			lead = "KubeVirt is not installed. Its permittedHostDevices will need"
		}
		outcomes = append(outcomes, d.word(findings.New(v1alpha1.ReasonHostDeviceNotPermitted, "%s %s", lead, strings.Join(slices.Sorted(maps.Values(entries)), " and "))))
	}
	d.check("KubeVirt permits the GPUs that are passed through", outcomes...)
	return nil
}
