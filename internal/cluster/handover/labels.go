package handover

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	deployPrefix = "nvidia.com/gpu.deploy."
	labelPlugin  = v1alpha1.LabelDeployDevicePlugin
	labelToolkit = deployPrefix + "container-toolkit"
	labelDriver  = v1alpha1.LabelDeployDriver

	on = "true"
	// off is the one value that NVIDIA's driver manager and MIG manager both leave as it is.
	off = "false"
	// driverOff keeps their driver pod away. With "false", gpuwright would install no driver either.
	driverOff = v1alpha1.AppName
)

var (
	// servingLabels select the operands that running pods do not need. NVIDIA's operator sets any of them that is absent.
	servingLabels = []string{
		labelPlugin, deployPrefix + "gpu-feature-discovery", deployPrefix + "dcgm", deployPrefix + "dcgm-exporter",
		deployPrefix + "node-status-exporter", deployPrefix + "mig-manager",
	}
	// baseLabels select the rest. The validator is among them: when it stops it removes the files that
	// the toolkit's container waits for at each start, and NVIDIA's driver upgrades wait for it.
	baseLabels = []string{labelToolkit, labelDriver, deployPrefix + "operator-validator"}
)

// paused is true of the value that NVIDIA's driver manager or MIG manager gives for as long as it works.
func paused(value string) bool { return strings.Contains(value, "paused-for-") }

// Paused returns a label that shows NVIDIA's operator at work on a node, or nothing.
func Paused(labels map[string]string) string {
	for _, key := range slices.Concat(servingLabels, baseLabels) {
		if paused(labels[key]) {
			return key + "=" + labels[key]
		}
	}
	return ""
}

// LabelUpgradeState is where NVIDIA's operator notes how far a node's driver upgrade has come.
const LabelUpgradeState = "nvidia.com/gpu-driver-upgrade-state"

// UpgradeFailed is the state in which an upgrade stays for good.
const UpgradeFailed = "upgrade-failed"

// Upgrading reports whether NVIDIA's operator has begun a driver upgrade, and not yet lifted its cordon.
func Upgrading(labels map[string]string) bool {
	return !slices.Contains([]string{"", "upgrade-required", "upgrade-done"}, labels[LabelUpgradeState])
}

// unloading reports whether NVIDIA's operator is about to unload its driver, which an open card would prevent.
func unloading(labels map[string]string) bool {
	return Paused(labels) != "" || slices.Contains([]string{"pod-deletion-required", "drain-required", "pod-restart-required"}, labels[LabelUpgradeState])
}

// turnOff sets labels, and records each one's first value.
func (r *Record) turnOff(node *metav1.ObjectMeta, keys []string) {
	// The operator would delete them again.
	if node.Labels[v1alpha1.LabelDeployOperands] == off {
		return
	}
	if r.Labels == nil {
		r.Labels = map[string]*string{}
	}
	for _, key := range keys {
		value, present := node.Labels[key]
		if key == labelDriver && v1alpha1.MeansHostDriver(value) {
			continue // gpuwright goes by that value too
		}
		if _, recorded := r.Labels[key]; !recorded {
			if r.Labels[key] = nil; paused(value) {
				r.Labels[key] = new(on) // nobody would be left to end the pause
			} else if present {
				r.Labels[key] = &value
			}
		}
		if key == labelDriver {
			metav1.SetMetaDataLabel(node, key, driverOff)
		} else {
			metav1.SetMetaDataLabel(node, key, off)
		}
	}
}

// restore goes by our own list of keys, since a kubelet may write its Node's annotations.
func (r *Record) restore(node *metav1.ObjectMeta) {
	for _, key := range slices.Concat(servingLabels, baseLabels) {
		if earlier, recorded := r.Labels[key]; earlier != nil {
			metav1.SetMetaDataLabel(node, key, *earlier)
		} else if recorded {
			delete(node.Labels, key)
		}
	}
	r.Labels = nil
}
