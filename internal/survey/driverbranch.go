package survey

import (
	"fmt"
	"strconv"
)

// lastBranches gives, by PCI device ID, the cards that current drivers have dropped.
var lastBranches = []struct {
	below uint64
	note  string
}{
	{0x1340, "is a Kepler or older card: no driver branch after 470 supports it"},
	{0x1e00, "is a Maxwell, Pascal or Volta card: no driver branch after 580 supports it, and it needs the proprietary kernel module"},
}

// lastBranchNote says which driver the oldest card needs, if not any will do.
func lastBranchNote(cards []Card) string {
	for _, branch := range lastBranches {
		for i := range cards {
			if id, err := strconv.ParseUint(cards[i].PCIDeviceID, 16, 16); err == nil && id < branch.below {
				return fmt.Sprintf("GPU %d (10de:%04x) %s", cards[i].Index, id, branch.note)
			}
		}
	}
	return ""
}
