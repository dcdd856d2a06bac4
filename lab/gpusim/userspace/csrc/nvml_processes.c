// libnvidia-ml: the processes on a device.
#include "nvml_internal.h"

#include <string.h>

// The clients of an MPS server are among the compute processes, and also have a list of their own.
static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_v2_t *infos, bool only_mps)
{
	struct reply reply;
	TRY(usage_query(device, count, "processes", &reply));
	unsigned room = *count;
	*count = 0;
	for (unsigned i = 0; i < reply_number(&reply, "count"); i++)
		if ((!only_mps || strcmp(item_text(&reply, "mps", i), "true") == 0) && ++*count <= room && infos)
			infos[*count - 1] = (nvmlProcessInfo_v2_t){
				.pid = item_number(&reply, "pid", i),
				.usedGpuMemory = item_number(&reply, "used", i),
				.gpuInstanceId = item_number(&reply, "gi", i),
				.computeInstanceId = item_number(&reply, "ci", i),
			};
	return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : *count > 0 && !infos ? NVML_ERROR_INVALID_ARGUMENT : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_v2_t *infos)
{
	return list_processes(device, count, infos, false);
}

// The graphics libraries are stubs, so no process has a graphics context.
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v2(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_v2_t *infos)
{
	(void)infos;
	struct reply reply;
	TRY(usage_query(device, count, "describe", &reply));
	*count = 0;
	return NVML_SUCCESS;
}

#if DRIVER_BRANCH >= 510
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos)
{
	return nvmlDeviceGetComputeRunningProcesses_v2(device, count, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos)
{
	return nvmlDeviceGetGraphicsRunningProcesses_v2(device, count, infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos)
{
	return list_processes(device, count, infos, true);
}
#endif

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned int *count,
					     unsigned long long lastSeenTimeStamp)
{
	struct reply reply;
	TRY(any_device_query(device, count, "processes", &reply));
	if (!reply_flag(&reply, "sampled"))
		return NVML_ERROR_NOT_SUPPORTED;
	uint64_t now = unix_microseconds();
	unsigned room = samples ? *count : 0, processes = now > lastSeenTimeStamp ? reply_number(&reply, "count") : 0;
	*count = 0;
	for (unsigned i = 0; i < processes; i++) {
		unsigned load = item_number(&reply, "load", i);
		if (load > 0 && ++*count <= room)
			samples[*count - 1] =
				(nvmlProcessUtilizationSample_t){.pid = item_number(&reply, "pid", i), .timeStamp = now, .smUtil = load};
	}
	return *count == 0 ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
