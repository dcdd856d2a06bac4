package commands

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// inspection is what `gpuwright inspect -o json` prints.
type inspection struct {
	v1alpha1.Report
	// Container is what a container would get if it were given every usable GPU.
	Container *injected `json:"container,omitempty"`
}

type injected struct {
	Devices []string          `json:"devices"`
	Mounts  []injectedMount   `json:"mounts"`
	Env     map[string]string `json:"env"`
	Hooks   []string          `json:"hooks,omitempty"`
}

type injectedMount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
}

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect",
		Short: "Show this machine's GPUs, driver and runtime, and what a pod would get",
		Long: "Show this machine's GPUs, driver and container runtime, and what would be injected into a pod.\n" +
			"It needs no cluster, changes nothing and makes no CUDA context. Run it as root to reach the runtime.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := inspectHost(cmd.Context())
			if err != nil {
				return err
			}
			return problemIf(found.Blocker != nil || found.Count(v1alpha1.GPUUnhealthy) > 0, a.print(found, found.describe))
		},
	}
}

func (i *inspection) describe(p *page) {
	driver, runtime := "not loaded", "none answered"
	if i.Driver != nil {
		if driver = i.Driver.Version; i.Driver.CUDAVersion != "" {
			driver += ", CUDA " + i.Driver.CUDAVersion
		}
		if i.Driver.LibraryDir != "" {
			driver += ", in " + i.Driver.LibraryDir
		}
	}
	if i.Runtime != nil {
		runtime = fmt.Sprintf("%s %s at %s", i.Runtime.Name, i.Runtime.Version, i.Runtime.Socket)
	}
	p.table([][]string{
		{"Host:", fmt.Sprintf("%s, kernel %s", i.Platform.OS, i.Platform.Kernel)},
		{"Distribution:", i.Platform.Distribution},
		{"Driver:", driver},
		{"Runtime:", runtime},
		{"Injection:", fmt.Sprintf("%s, because %s", i.Injection.Method, i.Injection.Why)},
	})
	p.line("")
	if len(i.GPUs) > 0 {
		p.table(gpuRows(i.GPUs))
	} else if i.Blocker == nil {
		p.line("No NVIDIA GPU is on the PCI bus.")
	}
	if i.Container != nil {
		i.Container.describe(p)
		if len(i.Injection.Limitations) > 0 {
			p.line("\nWhat this method lacks:")
		}
		for _, line := range bullets(i.Injection.Limitations) {
			p.line("  %s", line)
		}
	}
	found := findings.SideFindings(&i.Report)
	if i.Blocker != nil {
		found = append(found, i.Blocker)
	}
	for _, finding := range found {
		p.line("\n%s: %s", finding.Reason, findings.Explain(finding, i.Platform.Distribution).Message)
	}
}

func gpuRows(gpus []v1alpha1.GPU) [][]string {
	rows := [][]string{{"GPU", "PCI", "NUMA", "PRODUCT", "MEMORY", "UUID", "STATE"}}
	for _, gpu := range gpus {
		numa, memory, product := "", "", cmp.Or(gpu.Product, "10de:"+gpu.PCIDeviceID)
		if gpu.NUMANode != nil {
			numa = fmt.Sprint(*gpu.NUMANode)
		}
		if gpu.MemoryMiB > 0 {
			memory = fmt.Sprintf("%d MiB", gpu.MemoryMiB)
		}
		rows = append(rows, []string{fmt.Sprint(gpu.Index), gpu.PCIAddress, numa, product, memory, gpu.UUID, string(gpu.State)})
	}
	return rows
}

func (c *injected) describe(p *page) {
	p.line("\nA container with all of these GPUs would get:")
	for _, device := range c.Devices {
		p.line("  device  %s", device)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		p.line("  env     %s=%s", name, c.Env[name])
	}
	for _, hook := range c.Hooks {
		p.line("  hook    %s", hook)
	}
	var files []string
	for _, mount := range c.Mounts {
		if mount.HostPath != os.DevNull { // a marker for NVIDIA's runtime, and no file of the driver's
			files = append(files, mount.HostPath)
		}
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		p.line("  file    %s", file)
	}
}
