package v1alpha1

// Report is the part of a GPUNode's status that its agent writes: bounded facts, never instructions.
// A fact that could not be learned is left out.
type Report struct {
	// +optional
	Agent *Agent `json:"agent,omitempty"`
	// +optional
	Platform *Platform `json:"platform,omitempty"`
	// +optional
	Kubelet *Kubelet `json:"kubelet,omitempty"`
	// +optional
	Runtime *Runtime `json:"runtime,omitempty"`
	// +optional
	Injection *Injection `json:"injection,omitempty"`
	// +optional
	Driver *Driver `json:"driver,omitempty"`
	// +optional
	ManagedDriver *ManagedDriver `json:"managedDriver,omitempty"`
	// +optional
	GPUDirect *GPUDirectStatus `json:"gpuDirect,omitempty"`
	// Maintenance is the latest change of driver.
	// +optional
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// Repair is the latest reset or reboot for a faulty GPU.
	// +optional
	Repair *Maintenance `json:"repair,omitempty"`
	// MIGChange is the latest change to MIG layouts.
	// +optional
	MIGChange *Maintenance `json:"migChange,omitempty"`
	// RuntimeChange is the latest change to the container runtime.
	// +optional
	RuntimeChange *Maintenance `json:"runtimeChange,omitempty"`
	// Handover is the latest retirement of NVIDIA's toolkit and driver pods, or return of that driver.
	// +optional
	Handover *Maintenance `json:"handover,omitempty"`
	// Passthrough is the latest move of GPUs from pods to virtual machines.
	// +optional
	Passthrough *Maintenance `json:"passthrough,omitempty"`
	// ScheduledTest is the latest test of idle GPUs that a policy's schedule has asked for.
	// +optional
	ScheduledTest *Maintenance `json:"scheduledTest,omitempty"`
	// RuntimeSettings is present while a policy sets runtime, or an earlier one is being undone.
	// +optional
	RuntimeSettings *RuntimeSettings `json:"runtimeSettings,omitempty"`
	// Refusal is why the node keeps its last good gpus and allocation, and not those of its spec.
	// +optional
	Refusal *Finding `json:"refusal,omitempty"`
	// +optional
	DRA *DRAStatus `json:"dra,omitempty"`
	// Registered is absent while the agent does not serve the kubelet's device plugin API.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Registered []RegisteredResource `json:"registered,omitempty"`
	// OtherPlugin is present until that plugin has gone for good.
	// +optional
	OtherPlugin *OtherPlugin `json:"otherPlugin,omitempty"`
	// StalePods have a container that cannot start, because the driver or the device numbers have changed since the pod got its GPUs.
	// +optional
	StalePods PodNames `json:"stalePods,omitempty"`
	// HeldResources are names that a policy no longer gives, and under which pods still have GPUs.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	HeldResources []ResourceName `json:"heldResources,omitempty"`
	// HeldVMResources are names that the node no longer offers, and under which virtual machines still have GPUs.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	HeldVMResources []ResourceName `json:"heldVMResources,omitempty"`
	// Incidents are the latest, oldest first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Incidents []Incident `json:"incidents,omitempty"`
	// GPUs is in PCI address order, and includes hidden and lost cards.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	GPUs []GPU `json:"gpus,omitempty"`
	// Capabilities has an entry for each group of like GPUs that have answered the driver.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Capabilities []Capabilities `json:"capabilities,omitempty"`
	// +optional
	RepairObstacles RepairObstacles `json:"repairObstacles,omitzero"`
	// Blocker is the first thing that keeps all of the node's GPUs from being offered.
	// +optional
	Blocker *Finding `json:"blocker,omitempty"`
	// Warnings do not keep GPUs from being offered.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Warnings []Finding `json:"warnings,omitempty"`
	// HostChanges is what gpuwright has added to the host, and would remove in an uninstall.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	HostChanges []HostChange `json:"hostChanges,omitempty"`
}

// HostChange is one thing that gpuwright has added to a host.
type HostChange struct {
	// Kind is File, Directory, Link, Device, Module, Setting, Unbound, VFIO or Edit.
	// +kubebuilder:validation:MaxLength=32
	Kind string `json:"kind"`
	// Target is a path, or a module's name. Links are listed once, by their directory.
	// +kubebuilder:validation:MaxLength=1024
	Target string `json:"target"`
	// UntilReboot is true of what a reboot removes.
	// +optional
	UntilReboot bool `json:"untilReboot,omitempty"`
}

// Finding is something that is wrong, and what shows it.
type Finding struct {
	Reason Reason `json:"reason"`
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Evidence string `json:"evidence,omitempty"`
}

// Agent says who made a report, and of what.
type Agent struct {
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version"`
	// BootID is the boot that the report describes.
	// +kubebuilder:validation:MaxLength=64
	BootID string `json:"bootID"`
	// ObservedGeneration is the generation of the spec that the agent has applied.
	ObservedGeneration int64 `json:"observedGeneration"`
}

// Platform describes the machine.
type Platform struct {
	// Distribution is left out where it is not one that gpuwright knows, which makes no difference to how it works.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Distribution string `json:"distribution,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=128
	OS string `json:"os,omitempty"`
	// OSID, OSVersion and OSTreeVersion are os-release's ID, VERSION_ID and OSTREE_VERSION.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	OSID string `json:"osID,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=128
	OSVersion string `json:"osVersion,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=128
	OSTreeVersion string `json:"osTreeVersion,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Kernel string `json:"kernel,omitempty"`
	// BuildsWith is the host's package manager, or make where it has only a compiler. It is left out where no driver can be built.
	// +optional
	// +kubebuilder:validation:MaxLength=16
	BuildsWith string `json:"buildsWith,omitempty"`
	// SignedModulesOnly is true if the kernel refuses unsigned modules, as under Secure Boot.
	// +optional
	SignedModulesOnly bool `json:"signedModulesOnly,omitempty"`
	// Machine is the product name in the firmware's DMI table.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Machine string `json:"machine,omitempty"`
}

// Kubelet says where the kubelet keeps its files.
type Kubelet struct {
	// +kubebuilder:validation:MaxLength=1024
	RootDir string `json:"rootDir"`
	// +kubebuilder:validation:MaxLength=1024
	DevicePluginDir string `json:"devicePluginDir"`
}

// Runtime describes the container runtime, in its own words.
type Runtime struct {
	// +kubebuilder:validation:MaxLength=128
	Name string `json:"name"`
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version"`
	// +kubebuilder:validation:MaxLength=1024
	Socket string `json:"socket"`
	// DefaultHandler runs the pods that name no RuntimeClass.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	DefaultHandler string `json:"defaultHandler,omitempty"`
	// Handlers are those that a RuntimeClass can name. They are left out where the runtime does not tell.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=128
	Handlers []string `json:"handlers,omitempty"`
}

// InjectionMethod is how a GPU and its driver get into a container.
//
// +kubebuilder:validation:MaxLength=32
type InjectionMethod string

const (
	// InjectionCDI names a Container Device Interface device, which the runtime resolves.
	InjectionCDI InjectionMethod = "CDI"
	// InjectionMounts lists plain devices and mounts, which every runtime takes.
	InjectionMounts InjectionMethod = "Mounts"
)

// Injection says which method a node uses, why, and what that method lacks.
type Injection struct {
	Method InjectionMethod `json:"method"`
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Why string `json:"why,omitempty"`
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=256
	Limitations []string `json:"limitations,omitempty"`
}

// Driver describes the loaded NVIDIA driver.
type Driver struct {
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version"`
	// +optional
	Source DriverSource `json:"source,omitempty"`
	// CUDAVersion is the newest CUDA that the driver supports, as major.minor.
	// +optional
	// +kubebuilder:validation:MaxLength=16
	CUDAVersion string `json:"cudaVersion,omitempty"`
	// LibraryDir is where the host has the driver's libraries.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	LibraryDir string `json:"libraryDir,omitempty"`
}

// GPUState says whether pods can be given a GPU.
//
// +kubebuilder:validation:MaxLength=32
type GPUState string

const (
	// GPUHealthy is offered to pods.
	GPUHealthy GPUState = "Healthy"
	// GPUUnhealthy is not offered; its own problem or the node's blocker says why.
	GPUUnhealthy GPUState = "Unhealthy"
	// GPUHidden is not offered, by policy.
	GPUHidden GPUState = "Hidden"
	// GPUWithheld works, and is not offered because a maintenance or a new policy waits for its pods to go, or during a test.
	GPUWithheld GPUState = "Withheld"
	// GPUWithdrawn is not offered, by an admin's order.
	GPUWithdrawn GPUState = "Withdrawn"
)

// CUDACheck is the outcome of the CUDA round trip for this boot and driver.
//
// +kubebuilder:validation:MaxLength=32
type CUDACheck string

const (
	// CUDACheckPassed means that memory was allocated, set and copied back.
	CUDACheckPassed CUDACheck = "Passed"
	// CUDACheckFailed means that it was not.
	CUDACheckFailed CUDACheck = "Failed"
	// CUDACheckInUse means that a workload already had the GPU, so the check stayed away.
	CUDACheckInUse CUDACheck = "InUse"
)

// GPU is one card.
type GPU struct {
	// Index is the card's place in PCI address order.
	Index int32 `json:"index"`
	// +kubebuilder:validation:MaxLength=32
	PCIAddress string `json:"pciAddress"`
	// PCIDeviceID is four hexadecimal digits.
	// +optional
	// +kubebuilder:validation:MaxLength=4
	PCIDeviceID string `json:"pciDeviceID,omitempty"`
	// PCIClass is 0302 for a compute card and 0300 for one that can drive a display.
	// +optional
	// +kubebuilder:validation:MaxLength=4
	PCIClass string `json:"pciClass,omitempty"`
	// +optional
	NUMANode *int32 `json:"numaNode,omitempty"`
	// +optional
	NearestNIC *NIC `json:"nearestNIC,omitempty"`

	GPUIdentity `json:",inline"`

	// +optional
	State GPUState `json:"state,omitempty"`
	// Hold is the strongest reason why the GPU is not offered, from which its state follows.
	// +optional
	Hold Hold `json:"hold,omitempty"`
	// +optional
	Offer GPUOffer `json:"offer,omitzero"`
	// MemoryEnforcement is given for a GPU that is offered as memory shares.
	// +optional
	MemoryEnforcement MemoryEnforcement `json:"memoryEnforcement,omitempty"`
	// MIGManaged is true if gpuwright has set the MIG layout, and so turns MIG off once no rule asks for it.
	// +optional
	MIGManaged bool `json:"migManaged,omitempty"`
	// PowerLimitWatts is given while a policy has set it.
	// +optional
	PowerLimitWatts int32 `json:"powerLimitWatts,omitempty"`
	// +optional
	CUDACheck CUDACheck `json:"cudaCheck,omitempty"`
	// +optional
	Problem *Finding `json:"problem,omitempty"`
	// +optional
	Fault *Fault `json:"fault,omitempty"`
	// Slowdowns say what would slow a job on a GPU that works, such as its temperature.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=256
	Slowdowns []string `json:"slowdowns,omitempty"`
	// +optional
	Test *GPUTest `json:"test,omitempty"`
	// +optional
	Measured *Measurements `json:"measured,omitempty"`
}

// GPUIdentity is what the driver says about a card. It is remembered while the card cannot be asked.
type GPUIdentity struct {
	// +optional
	// +kubebuilder:validation:MaxLength=64
	UUID string `json:"uuid,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Product string `json:"product,omitempty"`
	// Serial is the number on the board.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Serial string `json:"serial,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=128
	VBIOS string `json:"vbios,omitempty"`
	// +optional
	MemoryMiB int64 `json:"memoryMiB,omitempty"`
	// UsableMemoryMiB is what the driver leaves for programs.
	// +optional
	UsableMemoryMiB int64 `json:"usableMemoryMiB,omitempty"`
	// ComputeCapability is major.minor.
	// +optional
	// +kubebuilder:validation:MaxLength=16
	ComputeCapability string `json:"computeCapability,omitempty"`
	// +optional
	MIGCapable bool `json:"migCapable,omitempty"`
	// MIGMode is true while MIG is on.
	// +optional
	MIGMode bool `json:"migMode,omitempty"`
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	MIGDevices []MIGDevice `json:"migDevices,omitempty"`
	// VGPU is true for a virtual GPU in a guest.
	// +optional
	VGPU bool `json:"vgpu,omitempty"`
	// Clique is <cluster UUID>.<clique ID> for a card on an NVLink fabric.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Clique string `json:"clique,omitempty"`
}

// HasProblem reports whether this reason keeps the card from being offered.
func (g *GPU) HasProblem(reason Reason) bool { return g.Problem != nil && g.Problem.Reason == reason }

// BlockedBy reports whether this reason keeps the node's GPUs from being offered.
func (r *Report) BlockedBy(reason Reason) bool { return r.Blocker != nil && r.Blocker.Reason == reason }

// Maintenances returns the latest of each kind, of which any may be nil.
func (r *Report) Maintenances() []*Maintenance {
	return []*Maintenance{r.Maintenance, r.Repair, r.MIGChange, r.RuntimeChange, r.Handover, r.Passthrough, r.ScheduledTest}
}

// Withholding returns the maintenance that keeps all of the node's GPUs from new pods, or nil.
func (r *Report) Withholding() *Maintenance {
	for _, request := range r.Maintenances() {
		if request.Withholds() {
			return request
		}
	}
	return nil
}

// Count returns how many GPUs are in the given state.
func (r *Report) Count(state GPUState) int {
	count := 0
	for i := range r.GPUs {
		if r.GPUs[i].State == state {
			count++
		}
	}
	return count
}
