// libcuda: work that takes a card time, and the events that measure it. The driver says how long each piece takes.
// No PTX is run. The kernels of gpuwright's thorough test are known by name, and their effects are kept as formulas.
#include "cuda_internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NANO 1000000000ull

// The kinds of work, as driver/work.go numbers them.
enum work { HOST_COPY, MEMORY, ARITHMETIC, DIRECT_COPY, STAGED_COPY };

struct event {
	uint64_t clock;
	bool recorded;
};

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NANO + time.tv_nsec;
}

void await_work(const struct context *context)
{
	struct timespec until = {context->busy_until / NANO, context->busy_until % NANO};
	while (now() < context->busy_until)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

// Queues some bytes or operations on the current context, and counts the words that they get wrong.
static CUresult queue(enum work kind, uint64_t amount, unsigned peer, uint64_t *wrong)
{
	struct reply reply;
	TRY(to_cuda(gpu_request(&reply, current->target.gpu, "work", "%" PRIu64 " %d %" PRIu64 " %u", current->id, kind, amount, peer)));
	uint64_t nanoseconds = reply_number(&reply, "nanoseconds"), start = now();
	current->clock += nanoseconds;
	current->busy_until = (current->busy_until > start ? current->busy_until : start) + nanoseconds;
	*wrong = reply_number(&reply, "wrong");
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	TRY(check_context(event && flags < 8));
	return (*event = calloc(1, sizeof **event)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	TRY(check_context(event && !stream));
	*event = (struct event){current->clock, true};
	return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
	TRY(check_context(milliseconds && start && end && start->recorded && end->recorded));
	*milliseconds = (int64_t)(end->clock - start->clock) / 1e6;
	return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size)
{
	TRY(check_context(pointer && size > 0));
	return (*pointer = malloc(size)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr destination, const void *source, size_t size, CUstream stream)
{
	uint64_t wrong;
	TRY(check_context(!stream));
	TRY(cuMemcpyHtoD_v2(destination, source, size));
	return queue(HOST_COPY, size, 0, &wrong);
}

CUresult cuMemcpyDtoHAsync_v2(void *destination, CUdeviceptr source, size_t size, CUstream stream)
{
	uint64_t wrong;
	TRY(check_context(!stream));
	TRY(cuMemcpyDtoH_v2(destination, source, size));
	return queue(HOST_COPY, size, 0, &wrong);
}

// Only what a kernel has written is copied.
static CUresult copy_pattern(CUdeviceptr destination, CUdeviceptr source, size_t size, enum work kind, uint64_t amount)
{
	struct range to, from;
	uint64_t wrong;
	TRY(find_range(destination, size, &to));
	TRY(find_range(source, size, &from));
	TRY(queue(kind, amount, to.context->target.gpu, &wrong));
	*to.pattern = *from.pattern;
	to.pattern->wrong += wrong;
	return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr destination, CUdeviceptr source, size_t size, CUstream stream)
{
	TRY(check_context(!stream));
	return copy_pattern(destination, source, size, MEMORY, 2 * size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr destination, CUcontext to, CUdeviceptr source, CUcontext from, size_t size, CUstream stream)
{
	TRY(check_context(to && from && !stream));
	return copy_pattern(destination, source, size, from->peers & 1u << to->target.gpu ? DIRECT_COPY : STAGED_COPY, size);
}

static CUresult reaches(struct target from, struct target to, int *can)
{
	struct reply reply;
	TRY(to_cuda(gpu_request(&reply, from.gpu, "reaches", "%u", to.gpu)));
	*can = reply_flag(&reply, "reaches");
	return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	struct target from, to;
	TRY(check_call(can));
	TRY(device_target(device, &from));
	TRY(device_target(peer, &to));
	return reaches(from, to, can);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
	int can;
	TRY(check_context(peer && flags == 0));
	TRY(reaches(current->target, peer->target, &can));
	if (!can)
		return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	if (current->peers & 1u << peer->target.gpu)
		return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	current->peers |= 1u << peer->target.gpu;
	return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
	TRY(check_context(peer));
	if (!(current->peers & 1u << peer->target.gpu))
		return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
	current->peers ^= 1u << peer->target.gpu;
	return CUDA_SUCCESS;
}

// The only attribute is CU_DEVICE_ATTRIBUTE_INTEGRATED, and no model is so.
CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device)
{
	struct target target;
	TRY(check_call(value && attribute == 18));
	*value = 0;
	return device_target(device, &target);
}

#define U32(n) (*(uint32_t *)parameters[n])
#define POINTER(n) (*(CUdeviceptr *)parameters[n])

static CUresult kernel_range(CUdeviceptr pointer, uint64_t words, struct range *range)
{
	return find_range(pointer, 4 * words, range) == CUDA_SUCCESS && range->context == current ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}

static CUresult fill(void **parameters, uint64_t threads)
{
	(void)threads;
	struct range range;
	TRY(kernel_range(POINTER(0), U32(1), &range));
	*range.pattern = (struct pattern){.words = U32(1), .seed = U32(2), .step = U32(3), .mask = UINT32_MAX};
	return queue(MEMORY, 4ull * U32(1), 0, &range.pattern->wrong);
}

static CUresult verify(void **parameters, uint64_t threads)
{
	(void)threads;
	struct range range, errors;
	uint64_t wrong;
	TRY(kernel_range(POINTER(0), U32(1), &range));
	TRY(kernel_range(POINTER(5), 2, &errors));
	TRY(queue(MEMORY, 4ull * U32(1), 0, &wrong));
	struct pattern *has = range.pattern;
	bool same = has->words >= U32(1) && has->mask == U32(4) && !(((has->seed ^ U32(2)) | (has->step ^ U32(3))) & has->mask);
	*(uint64_t *)errors.bytes += same ? has->wrong : U32(1);
	return CUDA_SUCCESS;
}

static CUresult burn(void **parameters, uint64_t threads)
{
	struct range range, memory;
	TRY(kernel_range(POINTER(0), threads, &range));
	// The reads take no time of their own, since they overlap the arithmetic.
	TRY(kernel_range(POINTER(3), 4ull * U32(4), &memory));
	uint32_t all_rounds = U32(1) * U32(2);
	// The rounds are composed by squaring.
	struct pattern result = {.words = threads, .step = 1, .mask = 16383};
	for (uint32_t rounds = all_rounds, factor = 1021, addend = 5419; rounds; rounds /= 2, addend += addend * factor, factor *= factor)
		if (rounds % 2) {
			result.seed = result.seed * factor + addend;
			result.step *= factor;
		}
	*range.pattern = result;
	return queue(ARITHMETIC, 7 * threads * all_rounds, 0, &range.pattern->wrong);
}

static const struct kernel {
	const char *name;
	CUresult (*run)(void **parameters, uint64_t threads);
} kernels[] = {{"fill", fill}, {"verify", verify}, {"burn", burn}};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	TRY(check_context(module && image));
	return strstr(image, ".version ") && (*module = strdup(image)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	TRY(check_context(function && module && name));
	char entry[64];
	snprintf(entry, sizeof entry, ".entry %s(", name);
	for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
		if (strcmp(kernels[i].name, name) == 0 && strstr(module, entry)) {
			*function = &kernels[i];
			return CUDA_SUCCESS;
		}
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
			unsigned shared_bytes, CUstream stream, void **parameters, void **extra)
{
	uint64_t block = (uint64_t)block_x * block_y * block_z, threads = block * grid_x * grid_y * grid_z;
	TRY(check_context(function && threads > 0 && block <= 1024 && shared_bytes == 0 && !stream && parameters && !extra));
	return function->run(parameters, threads);
}
