// libcuda: initialization and devices.
#include "cuda_internal.h"

#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
// The first cuInit decides for the life of the process.
static _Atomic CUresult init_result = CUDA_ERROR_NOT_INITIALIZED;
// The session's index for each device ordinal.
static unsigned visible[MAX_GPUS];
static int visible_count;

// Returns the GPU that an entry of CUDA_VISIBLE_DEVICES names, by index or by a unique start of its UUID, or -1.
static int find_gpu(const char *entry, size_t length, unsigned gpu_count)
{
	if (strncmp(entry, "GPU-", 4) != 0) {
		char *end;
		unsigned long index = strtoul(entry, &end, 10);
		return end != entry && index < gpu_count ? (int)index : -1;
	}
	int found = -1;
	for (unsigned gpu = 0; gpu < gpu_count; gpu++) {
		struct reply reply;
		gpu_query(&reply, gpu, "identify");
		if (strncmp(reply_text(&reply, "uuid"), entry, length) != 0)
			continue;
		if (found >= 0)
			return -1;
		found = gpu;
	}
	return found;
}

static CUresult select_visible(unsigned gpu_count)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");
	for (unsigned gpu = 0; !list && gpu < gpu_count; gpu++)
		visible[visible_count++] = gpu;
	while (list && *list) {
		size_t length = strcspn(list, ",");
		int gpu = find_gpu(list, length, gpu_count);
		if (gpu < 0)
			break; // An invalid entry hides itself and all that follow.
		for (int i = 0; i < visible_count; i++)
			if (visible[i] == (unsigned)gpu)
				return CUDA_ERROR_INVALID_DEVICE;
		visible[visible_count++] = gpu;
		list += length + (list[length] == ',');
	}
	return visible_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

// On a host, the setuid helper loads nvidia_uvm and makes its nodes. Containers do not have it.
static void run_nvidia_modprobe(void)
{
	char *arguments[] = {"/usr/bin/nvidia-modprobe", "-u", "-c=0", NULL}, *environment[] = {NULL};
	pid_t child;
	if (posix_spawn(&child, arguments[0], NULL, NULL, arguments, environment) != 0)
		return;
	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
}

static CUresult attach_visible(unsigned gpu_count)
{
	TRY(select_visible(gpu_count));
	if (!uvm_open()) {
		run_nvidia_modprobe();
		if (!uvm_open())
			return CUDA_ERROR_UNKNOWN;
	}
	for (int i = 0; i < visible_count; i++) {
		struct reply reply;
		TRY(to_cuda(gpu_query(&reply, visible[i], "describe")));
	}
	return CUDA_SUCCESS;
}

static CUresult initialize(void)
{
	unsigned gpu_count;
	enum outcome outcome = session_open(&gpu_count);
	if (outcome != OUTCOME_OK) // CUDA reports a device cgroup's refusal as there being no device.
		return outcome == OUTCOME_FAILED ? CUDA_ERROR_NO_DEVICE : to_cuda(outcome);
	CUresult result = session_fabric_down() ? CUDA_ERROR_SYSTEM_NOT_READY : attach_visible(gpu_count);
	if (result != CUDA_SUCCESS)
		session_close();
	return result;
}

CUresult cuInit(unsigned flags)
{
	if (flags != 0)
		return CUDA_ERROR_INVALID_VALUE;
	pthread_mutex_lock(&init_lock);
	if (init_result == CUDA_ERROR_NOT_INITIALIZED)
		init_result = initialize();
	pthread_mutex_unlock(&init_lock);
	return init_result;
}

CUresult cuDriverGetVersion(int *version)
{
	if (!version)
		return CUDA_ERROR_INVALID_VALUE;
	*version = CUDA_VERSION;
	return CUDA_SUCCESS;
}

CUresult check_call(bool valid_arguments)
{
	if (init_result != CUDA_SUCCESS)
		return CUDA_ERROR_NOT_INITIALIZED;
	return valid_arguments ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult device_gpu(CUdevice device, unsigned *gpu)
{
	if (device < 0 || device >= visible_count)
		return CUDA_ERROR_INVALID_DEVICE;
	*gpu = visible[device];
	return CUDA_SUCCESS;
}

static CUresult describe(CUdevice device, bool valid_arguments, struct reply *reply)
{
	unsigned gpu;
	TRY(check_call(valid_arguments));
	TRY(device_gpu(device, &gpu));
	return to_cuda(gpu_query(reply, gpu, "describe"));
}

CUresult cuDeviceGetCount(int *count)
{
	TRY(check_call(count));
	*count = visible_count;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	unsigned gpu;
	TRY(check_call(device));
	TRY(device_gpu(ordinal, &gpu));
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
	struct reply gpu;
	TRY(describe(device, name && length > 0, &gpu));
	snprintf(name, length, "%s", reply_text(&gpu, "name"));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *busId, int length, CUdevice device)
{
	struct reply gpu;
	TRY(describe(device, busId && length > 0, &gpu));
	snprintf(busId, length, "0000:%02X:%02X.0", (unsigned)reply_number(&gpu, "bus"), (unsigned)reply_number(&gpu, "slot"));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	struct reply gpu;
	TRY(describe(device, uuid, &gpu));
	const char *digits = reply_text(&gpu, "uuid") + strlen("GPU");
	for (size_t i = 0; i < sizeof uuid->bytes; i++, digits += 2) {
		digits += *digits == '-';
		sscanf(digits, "%2hhx", &uuid->bytes[i]);
	}
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	struct reply gpu;
	TRY(describe(device, bytes, &gpu));
	*bytes = reply_number(&gpu, "total") - reply_number(&gpu, "reserved");
	return CUDA_SUCCESS;
}
