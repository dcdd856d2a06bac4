package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

type knownXID struct {
	action  v1alpha1.XIDAction
	meaning string
}

// knownXIDs follows the immediate actions in NVIDIA's Xid catalog. An XID that is not here ends a program at most:
// should it do more, the driver's recovery action or a reading will show that.
var knownXIDs = func() map[int32]knownXID {
	known := map[int32]knownXID{
		13:                {v1alpha1.XIDApplication, "graphics engine exception"},
		31:                {v1alpha1.XIDApplication, "illegal memory access"},
		43:                {v1alpha1.XIDApplication, "the GPU stopped a program"},
		94:                {v1alpha1.XIDApplication, "contained memory error"},
		xidContextTimeout: {v1alpha1.XIDApplication, "context switch timeout"},
		46:                {v1alpha1.XIDReset, "the GPU stopped processing"},
		48:                {v1alpha1.XIDReset, "double-bit memory error"},
		62:                {v1alpha1.XIDReset, "a microcontroller halted"},
		64:                {v1alpha1.XIDReset, "bad memory could not be retired"},
		74:                {v1alpha1.XIDReset, "NVLink error"},
		95:                {v1alpha1.XIDReset, "uncontained memory error"},
		119:               {v1alpha1.XIDReset, "the firmware did not answer"},
		120:               {v1alpha1.XIDReset, "firmware error"},
		140:               {v1alpha1.XIDReset, "unrecovered memory error"},
		143:               {v1alpha1.XIDReset, "the GPU failed to initialize"},
		167:               {v1alpha1.XIDReset, "fatal PCIe timeout"},
		169:               {v1alpha1.XIDReset, "a microcontroller halted"},
		54:                {v1alpha1.XIDReboot, "auxiliary power is not connected"},
		79:                {v1alpha1.XIDReboot, "the GPU has fallen off the bus"},
		151:               {v1alpha1.XIDReboot, "key rotation error"},
	}
	for _, xid := range []int32{110, 136, 155, 156, 158, 173, 175} {
		known[xid] = knownXID{action: v1alpha1.XIDReset}
	}
	// 45 follows another error. 144 to 150 may or may not be fatal, and their drivers say which.
	for _, xid := range []int32{
		37, 38, 44, 45, 63, 66, 67, 78, 92, 93, 106, 107, 121, 137, 141, 144, 145, 146, 147, 148, 149, 150, 152, 153, XIDRecoveryChanged, 157, 160, 161,
	} {
		known[xid] = knownXID{action: v1alpha1.XIDIgnore}
	}
	return known
}()

const (
	xidLost = 79
	// xidContextTimeout is mostly a program's doing, and NVIDIA's device plugin ignores it.
	xidContextTimeout = 109
	// XIDRecoveryChanged only announces the driver's new recovery action.
	XIDRecoveryChanged = 154
)

func actionFor(xid int32, policy *v1alpha1.HealthPolicy) v1alpha1.XIDAction {
	for _, rule := range policy.XIDs {
		if slices.Contains(rule.Codes, xid) {
			return rule.Action
		}
	}
	return cmp.Or(knownXIDs[xid].action, v1alpha1.XIDApplication)
}

// recoveryFor is empty for an XID that leaves the GPU in service.
func recoveryFor(xid int32, policy *v1alpha1.HealthPolicy) v1alpha1.Recovery {
	switch actionFor(xid, policy) {
	case v1alpha1.XIDReset:
		return v1alpha1.RecoveryReset
	case v1alpha1.XIDReboot:
		return v1alpha1.RecoveryReboot
	}
	return ""
}

// CastsDoubt reports whether an XID leaves it to a CUDA check whether the GPU stays in service.
func (s *FaultStore) CastsDoubt(xid int32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return xid == xidContextTimeout && actionFor(xid, &s.spec.Health) == v1alpha1.XIDApplication
}

func nameXID(xid int32) string {
	if meaning := knownXIDs[xid].meaning; meaning != "" {
		return fmt.Sprintf("XID %d (%s)", xid, meaning)
	}
	return fmt.Sprint("XID ", xid)
}
