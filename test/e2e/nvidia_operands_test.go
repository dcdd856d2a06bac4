//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/lab/gpusim"
)

// The stand-in for NVIDIA's operator is its DaemonSets, under their real names and node selectors, with these programs in them.
// It has no controller: the tests set the labels that the operator and Node Feature Discovery would.

const nvidiaNamespace = "gpu-operator"

// toolkitScript, as NVIDIA's installer does, configures containerd and restarts it, and does the reverse when it is stopped.
// Its programs stay. The runtime edits a bundle and hands it to runc.
const toolkitScript = `
until [ -e /run/nvidia/validations/driver-ready ] && [ -e /run/nvidia/validator-runs ]; do sleep 0.5; done
sleep 5 # as theirs does, since containerd loses containers that start as it restarts
dir=/usr/local/nvidia/toolkit config=/etc/containerd/config.toml
mkdir -p $dir
cat > $dir/nvidia-container-runtime <<END
#!/bin/sh
for word; do
  [ "\$before" != --bundle ] || $SELF -nvidia=runtime "\$word" || exit
  before=\$word
done
exec runc "\$@"
END
chmod +x $dir/nvidia-container-runtime
[ -e $dir/before.toml ] || cp $config $dir/before.toml
cri='plugins."io.containerd.grpc.v1.cri".containerd'
{
  cat $dir/before.toml
  echo
  if grep -q "$ENVVAR_NODE" /etc/hostname; then printf '[%s]\ndefault_runtime_name = "nvidia"\n' "$cri"; fi
  printf '[%s.runtimes.nvidia]\nruntime_type = "io.containerd.runc.v2"\n' "$cri"
  printf '[%s.runtimes.nvidia.options]\nBinaryName = "%s"\nSystemdCgroup = true\n' "$cri" $dir/nvidia-container-runtime
} > $config
systemctl restart containerd
touch /run/nvidia/configured
trap 'rm /run/nvidia/configured; mv $dir/before.toml $config; systemctl restart containerd; exit' TERM
sleep 86400 & wait`

// driverValidation is the init container of the toolkit and of the validator. It makes the device nodes, and leaves the driver's root for the others.
const driverValidation = `
mkdir -p /run/nvidia/validations
if command -v nvidia-smi; then
  root=/
  nvidia-modprobe -u -c0
else
  root=/run/nvidia/driver
  until [ -x $root/usr/bin/nvidia-smi ]; do sleep 0.5; done
  node() { mknod -m 666 $root/dev/$1 c $(awk -v name=$2 '$2 == name {print $1}' /proc/devices) $3; }
  node nvidia-uvm nvidia-uvm 0
  for minor in $(awk '/Device Minor/ {print $3}' /proc/driver/nvidia/gpus/*/information); do node nvidia$minor nvidia $minor; done
fi
echo $root > /run/nvidia/validations/driver-ready`

const (
	validatorScript = `
touch /run/nvidia/validator-runs
until [ -e /run/nvidia/configured ]; do sleep 0.5; done
touch /run/nvidia/validations/toolkit-ready
trap 'rm -f /run/nvidia/validations/*-ready /run/nvidia/validator-runs; exit' TERM
sleep 86400 & wait`
	pluginScript = `
trap exit TERM
until [ -e /run/nvidia/validations/toolkit-ready ]; do sleep 0.5; done
if grep -q "$ENVVAR_NODE" /etc/hostname; then exec $SELF -nvidia=envvar-plugin; fi
exec $SELF -nvidia=cdi-plugin`
)

// onHost is a container that runs a script on its node.
func onHost(t *testing.T, name, script string) corev1.Container {
	t.Helper()
	return corev1.Container{
		Name: name, Image: registry + "/workload:latest",
		Command: []string{"busybox", "chroot", "/host", "sh", "-c", script},
		Env: []corev1.EnvVar{
			{Name: "SELF", Value: onNode(t, envvarNode, "command -v e2e.test")}, {Name: "ENVVAR_NODE", Value: envvarNode},
			{Name: "SYSTEMD_IGNORE_CHROOT", Value: "1"},
		},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		VolumeMounts:    []corev1.VolumeMount{{Name: "host", MountPath: "/host", MountPropagation: new(corev1.MountPropagationHostToContainer)}},
	}
}

func operand(name, label string, spec corev1.PodSpec) *appsv1.DaemonSet {
	labels := map[string]string{"app": name}
	spec.NodeSelector, spec.HostPID = map[string]string{"nvidia.com/gpu.deploy." + label: "true"}, true
	spec.Volumes = append(spec.Volumes, hostVolume("host", "/", corev1.HostPathDirectory))
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: nvidiaNamespace},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
}

func hostVolume(name, hostPath string, kind corev1.HostPathType) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: hostPath, Type: &kind}}}
}

// driverPod runs the lab's driver image with no gate, so it unloads whatever driver it finds, and its own when it is stopped.
func driverPod() corev1.PodSpec {
	return corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: "nvidia-driver-ctr", Image: fmt.Sprintf("%s:%s-ubuntu24.04", driverimage.Repository, gpusim.DefaultDriverVersion),
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{
				{Name: "run-nvidia", MountPath: "/run/nvidia", MountPropagation: new(corev1.MountPropagationBidirectional)},
				{Name: "firmware-path", MountPath: driverimage.FirmwarePath},
				{Name: "firmware", MountPath: "/lib/firmware"},
			},
		}},
		Volumes: []corev1.Volume{
			hostVolume("run-nvidia", "/run/nvidia", corev1.HostPathDirectoryOrCreate),
			hostVolume("firmware-path", driverimage.FirmwarePath, corev1.HostPathUnset),
			hostVolume("firmware", "/run/nvidia/driver/lib/firmware", corev1.HostPathDirectoryOrCreate),
		},
	}
}

// gfdLabels are some of those that GPU Feature Discovery has put on each node.
var gfdLabels = map[string][]string{
	cdiNode:    {"gpu.product=Tesla-T4", "gpu.replicas=1", "gpu.sharing-strategy=none"},
	envvarNode: {"gpu.product=Tesla-T4-SHARED", "gpu.replicas=2", "gpu.sharing-strategy=time-slicing"},
}

// installNVIDIA returns when the stand-in serves both nodes.
func installNVIDIA(t *testing.T) {
	t.Helper()
	if got := try(t, `{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}`, "kubectl", "apply", "-f", "-"); got.code != 0 {
		t.Fatal(got)
	}
	validated := func(main corev1.Container) corev1.PodSpec {
		return corev1.PodSpec{InitContainers: []corev1.Container{onHost(t, "driver-validation", driverValidation)}, Containers: []corev1.Container{main}}
	}
	plugin := corev1.PodSpec{Containers: []corev1.Container{onHost(t, "nvidia-device-plugin", pluginScript)}}
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: nvidiaNamespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}}},
		operand("nvidia-driver-daemonset", "driver", driverPod()),
		operand("nvidia-container-toolkit-daemonset", "container-toolkit", validated(onHost(t, "nvidia-container-toolkit-ctr", toolkitScript))),
		operand("nvidia-operator-validator", "operator-validator", validated(onHost(t, "nvidia-operator-validator", validatorScript))),
		operand("nvidia-device-plugin-daemonset", "device-plugin", plugin),
		operand("nvidia-dcgm-exporter", "dcgm-exporter", corev1.PodSpec{Containers: []corev1.Container{onHost(t, "nvidia-dcgm-exporter", idle)}}),
	} {
		must(t, cluster.Create(t.Context(), object))
	}
	for node, discovered := range gfdLabels {
		command := []string{"kubectl", "label", "--overwrite", "node", node, "nvidia.com/gpu.present=true"}
		for _, name := range []string{"container-toolkit", "device-plugin", "gpu-feature-discovery", "dcgm", "dcgm-exporter", "node-status-exporter", "operator-validator"} {
			command = append(command, "nvidia.com/gpu.deploy."+name+"=true")
		}
		// Their driver pod gives the second value to a host that has a driver.
		command = append(command, "nvidia.com/gpu.deploy.driver="+map[string]string{cdiNode: "true", envvarNode: "pre-installed"}[node])
		for _, label := range discovered {
			command = append(command, "nvidia.com/"+label)
		}
		run(t, command...)
	}
	for node := range gfdLabels {
		awaitAllocatable(t, node, 2)
	}
}
