//go:build linux && cgo

package main

import (
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuwright/gpuwright/internal/node/mps"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// readProcesses leaves out the agent's own MPS servers, which are nobody's work, and which the agent ends when a card has to be free.
func readProcesses(library *driver, device nvml.Device) (processes []probe.Process) {
	var mpsClients []nvml.ProcessInfo
	if library.has("nvmlDeviceGetMPSComputeRunningProcesses_v3") {
		mpsClients = orZero(device.GetMPSComputeRunningProcesses())
	}
	for _, info := range slices.Concat(orZero(device.GetComputeRunningProcesses()), orZero(device.GetGraphicsRunningProcesses()), mpsClients) {
		process := probe.Process{PID: int(info.Pid)}
		if info.UsedGpuMemory != math.MaxUint64 { // NVML_VALUE_NOT_AVAILABLE
			process.MemoryBytes = &info.UsedGpuMemory
		}
		if !mps.IsDaemon(machine, process.PID) && !slices.ContainsFunc(processes, func(known probe.Process) bool { return known.PID == process.PID }) {
			processes = append(processes, process)
		}
	}
	if len(processes) == 0 {
		return nil
	}
	// A process that has been idle has no sample.
	samples, result := device.GetProcessUtilization(uint64(time.Now().Add(-probe.Period).UnixMicro()))
	if result != nvml.SUCCESS && result != nvml.ERROR_NOT_FOUND {
		return processes
	}
	for i := range processes {
		// The driver credits the work of an MPS client to its server.
		if slices.ContainsFunc(mpsClients, func(client nvml.ProcessInfo) bool { return int(client.Pid) == processes[i].PID }) {
			continue
		}
		var latest nvml.ProcessUtilizationSample
		for _, sample := range samples {
			if int(sample.Pid) == processes[i].PID && sample.TimeStamp >= latest.TimeStamp && sample.SmUtil <= 100 {
				latest = sample
			}
		}
		processes[i].UtilizationPercent = &latest.SmUtil
	}
	return processes
}
