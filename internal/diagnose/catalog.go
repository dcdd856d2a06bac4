package diagnose

import "github.com/gpuwright/gpuwright/api/v1alpha1"

type entry struct {
	state State
	fix   string
}

const kernelLog = "look for NVRM lines in the node's kernel log (`dmesg`)"

// catalog is mirrored by docs/troubleshooting.md; a test holds them together.
var catalog = map[v1alpha1.Reason]entry{
	v1alpha1.ReasonGPUsReady:  {Ready, ""},
	v1alpha1.ReasonGPUsHidden: {Disabled, ""},

	v1alpha1.ReasonNodeNotReady:      {Waiting, ""},
	v1alpha1.ReasonWaitingForAgent:   {Waiting, ""},
	v1alpha1.ReasonWaitingForKubelet: {Waiting, ""},
	v1alpha1.ReasonWaitingForRollout: {Waiting, ""},

	v1alpha1.ReasonImagePullFailed:   {Failed, "run `gpuwright install --registry` with a registry that the nodes can pull from, and set imagePullSecrets if it needs a login"},
	v1alpha1.ReasonPodFailing:        {Failed, "read that pod's events and log with `kubectl describe pod` and `kubectl logs --previous`"},
	v1alpha1.ReasonPodRefused:        {Failed, "allow privileged pods in gpuwright's namespace; for PodSecurity, label it pod-security.kubernetes.io/enforce=privileged"},
	v1alpha1.ReasonControllerMissing: {Failed, "run `gpuwright install` again"},
	v1alpha1.ReasonGPUsMissing:       {Failed, "check the cards and power-cycle the node; if they were taken out on purpose, delete this GPUNode"},

	v1alpha1.ReasonHostUnreadable:        {Failed, "make sure that /sys and /proc are mounted on the node and that no security policy hides them from the agent"},
	v1alpha1.ReasonHostSetupFailed:       {Failed, "clear the cause on the node, such as a full or read-only disk; the agent keeps trying"},
	v1alpha1.ReasonDriverNotInstalled:    {Failed, "install the NVIDIA driver on the node with its package manager; it is picked up as soon as it is loaded"},
	v1alpha1.ReasonDriverNotLoaded:       {Failed, "run `modprobe nvidia` on the node; if that fails, rebuild the module for the running kernel"},
	v1alpha1.ReasonDriverIncomplete:      {Failed, "install the driver's compute libraries (libnvidia-ml, libcuda) and its nvidia-uvm module in the version that is loaded"},
	v1alpha1.ReasonDriverVersionMismatch: {Failed, "reboot the node, so that it loads the module that belongs to the installed libraries"},
	v1alpha1.ReasonDriverUnresponsive:    {Failed, kernelLog + ", then reboot the node"},
	v1alpha1.ReasonDriverFailed:          {Failed, "run `nvidia-smi` on the node, and " + kernelLog},
	v1alpha1.ReasonRegistrationFailed:    {Failed, "check that the kubelet is running, and read its log"},
	v1alpha1.ReasonRuntimeUnreachable:    {Failed, "check that the container runtime is running; GPU pods work meanwhile"},
	v1alpha1.ReasonIsolationNotEnforced:  {Failed, "make runc the runtime's default handler; gpuwright does not need NVIDIA's"},

	v1alpha1.ReasonGPULost:           {Failed, "power-cycle the node and check the card's seating and power; if it was taken out on purpose, delete this GPUNode"},
	v1alpha1.ReasonGPUUnresponsive:   {Failed, kernelLog + ", then reset the GPU or reboot the node"},
	v1alpha1.ReasonGPUQueryFailed:    {Failed, "run `nvidia-smi` on the node, and " + kernelLog},
	v1alpha1.ReasonHeldByOtherDriver: {Failed, "unbind the card from that driver (blacklist nouveau and reboot), or hide it with a GPUPolicy"},
	v1alpha1.ReasonMIGEnabled:        {Failed, "turn MIG off with `nvidia-smi -i <address> -mig 0`, or hide the card with a GPUPolicy"},
	v1alpha1.ReasonCUDACheckFailed:   {Failed, "check the card's compute mode and free memory with `nvidia-smi -q`, and " + kernelLog},

	v1alpha1.ReasonPolicyAccepted:  {Ready, ""},
	v1alpha1.ReasonInvalidSelector: {Failed, "correct spec.nodeSelector; until then the policy matches no node"},
	v1alpha1.ReasonPriorityTie:     {Failed, "give the two policies different priorities"},
	v1alpha1.ReasonRuleUnmatched:   {Failed, "compare the rule with `kubectl get gpunodes -o yaml`, then correct or remove it"},
}
