// Package v1alpha1 is the gpuwright.io API: GPUPolicy says what an admin wants, GPUNode what a node has.
//
// +kubebuilder:object:generate=true
// +groupName=gpuwright.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "gpuwright.io", Version: "v1alpha1"}

// CRDNames names this API's CustomResourceDefinitions.
var CRDNames = []string{"gpunodes.gpuwright.io", "gpupolicies.gpuwright.io"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &GPUPolicy{}, &GPUPolicyList{}, &GPUNode{}, &GPUNodeList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

const (
	// ResourceGPU is the extended resource that pods request.
	ResourceGPU = "nvidia.com/gpu"

	// LabelNoGPU keeps the agent off a node. It is "true" on all, since cluster-autoscaler balances only node groups whose labels are equal.
	LabelNoGPU = "gpuwright.io/no-gpu"
	// AnnotationScannedBoot is the ID of the boot in which no GPU was found.
	AnnotationScannedBoot = "gpuwright.io/scanned-boot"

	// AnnotationReplacedLabels marks an object that gpuwright has labeled, and holds the values that it replaced.
	AnnotationReplacedLabels = "gpuwright.io/replaced-labels"

	// AnnotationBypassed is put on somebody else's RuntimeClass nvidia, to have the chart's admission policy take that class out of new GPU pods.
	AnnotationBypassed = "gpuwright.io/bypassed"

	// AnnotationRetry on a GPUPolicy has a halted rollout tried again whenever its value changes.
	AnnotationRetry = "gpuwright.io/retry"

	// TaintMaintenance keeps new pods off a node during a pause, and during a maintenance that would disturb them.
	TaintMaintenance = "gpuwright.io/maintenance"

	// AnnotationNode names the node that a driver's DaemonSet is for.
	AnnotationNode = "gpuwright.io/node"

	// AnnotationVersion on a CRD names the release that it is of.
	AnnotationVersion = "gpuwright.io/version"

	// RuntimeClassName is the RuntimeClass that pods written for NVIDIA's operator name.
	RuntimeClassName = "nvidia"

	// LabelName marks gpuwright's own objects.
	LabelName = "app.kubernetes.io/name"
	// LabelComponent tells them apart.
	LabelComponent = "app.kubernetes.io/component"

	// AppName is the value of LabelName.
	AppName = "gpuwright"
	// ComponentAgent is the value of LabelComponent for the agent.
	ComponentAgent = "agent"
	// ComponentController is the value of LabelComponent for the controller.
	ComponentController = "controller"
	// ComponentDriver is the value of LabelComponent for the pods that run NVIDIA's driver image.
	ComponentDriver = "driver"
	// ComponentRuntimeClass is the value of LabelComponent for a RuntimeClass that the controller has made.
	ComponentRuntimeClass = "runtime-class"
	// ComponentDeviceClass is the same for a DeviceClass.
	ComponentDeviceClass = "device-class"

	// AgentName names the agent's DaemonSet and service account.
	AgentName = AppName + "-" + ComponentAgent
	// DriverName names the driver pods' service account, and starts their names.
	DriverName = AppName + "-" + ComponentDriver
	// ControllerName names the controller's Deployment and service account.
	ControllerName = AppName + "-" + ComponentController
)

// ComponentLabels returns the labels that select one of gpuwright's workloads.
func ComponentLabels(component string) map[string]string {
	return map[string]string{LabelName: AppName, LabelComponent: component}
}

// IsOurs reports whether an object carries gpuwright's own label.
func IsOurs(object metav1.Object) bool { return object.GetLabels()[LabelName] == AppName }

// IsAgent reports whether an object is labeled as the agent's pods are.
func IsAgent(object metav1.Object) bool {
	return IsOurs(object) && object.GetLabels()[LabelComponent] == ComponentAgent
}
