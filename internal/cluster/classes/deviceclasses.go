// Package classes has the DeviceClasses and the RuntimeClass that pods written for NVIDIA's operator name.
package classes

import (
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// DeviceClasses returns them as they are to be.
func DeviceClasses() []*resourcev1.DeviceClass {
	class := func(name, deviceType string) *resourcev1.DeviceClass {
		expression := fmt.Sprintf("device.driver == '%s' && device.attributes['%[1]s'].type == '%s'", v1alpha1.DRADriver, deviceType)
		return &resourcev1.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: v1alpha1.ComponentLabels(v1alpha1.ComponentDeviceClass)},
			Spec:       resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}},
		}
	}
	whole := class(v1alpha1.DeviceClassGPU, "gpu")
	// An API server that cannot map a resource onto a class drops this.
	whole.Spec.ExtendedResourceName = new(v1alpha1.ResourceGPU)
	return []*resourcev1.DeviceClass{whole, class(v1alpha1.DeviceClassMIG, "mig")}
}
