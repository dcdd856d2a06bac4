package commands

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/cli/gpuadmin"
)

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history NODE [GPU]",
		Short: "Show each GPU's faults, repairs, tests and withdrawals",
		Long: "Show each GPU's faults, repairs, tests and withdrawals, with the pods that had it and its serial number.\n" +
			"The node keeps them across reboots, also for a card that has been taken out. A GPU is an index, a UUID, a PCI address or a serial number.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 && len(args) != 2 {
				return fmt.Errorf("name a node, and at most one GPU, as in `%s node-1 3`", cmd.CommandPath())
			}
			cluster, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			history, err := gpuadmin.ReadHistory(cmd.Context(), cluster, args[0], append(args, gpuadmin.All)[1])
			if err != nil {
				return err
			}
			return a.print(history, func(p *page) { describeHistory(p, history) })
		},
	}
}

func describeHistory(p *page, history *gpuadmin.History) {
	for i, card := range history.GPUs {
		if i > 0 {
			p.line("")
		}
		p.line("GPU %d (%s) of %s: %s, %s", card.Index, card.PCIAddress, history.Node, cmp.Or(card.Product, "unknown model"), cmp.Or(string(card.State), "no longer in the node"))
		p.line("Serial %s, VBIOS %s, %s", cmp.Or(card.Serial, "unknown"), cmp.Or(card.VBIOS, "unknown"), cmp.Or(card.UUID, "no UUID"))
		rows := [][]string{{"TIME", "DRIVER", "EVENT", "DETAIL"}}
		for _, entry := range card.Entries {
			detail := entry.Evidence
			if len(entry.Pods) > 0 {
				detail = strings.TrimSuffix(detail, ".") + ". Pods: " + strings.Join(entry.Pods, ", ")
			}
			rows = append(rows, []string{entry.Time.Format(time.RFC3339), entry.Driver, string(entry.Reason), detail})
		}
		if len(card.Entries) == 0 {
			p.line("Nothing has happened to it.")
		} else {
			p.table(rows)
		}
	}
}
