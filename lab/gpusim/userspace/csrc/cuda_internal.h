// What the files of libcuda share.
#pragma once

#include "cuda_api.h"
#include "session.h"

// Returns from the calling function unless the call succeeds.
#define TRY(call)                            \
	do {                                 \
		CUresult result_ = (call);   \
		if (result_ != CUDA_SUCCESS) \
			return result_;      \
	} while (0)

#pragma GCC visibility push(hidden)

CUresult to_cuda(enum outcome outcome);

// Fails unless cuInit has succeeded and the arguments are valid.
CUresult check_call(bool valid_arguments);

// Finds the session's index for a device ordinal.
CUresult device_gpu(CUdevice device, unsigned *gpu);

#pragma GCC visibility pop
