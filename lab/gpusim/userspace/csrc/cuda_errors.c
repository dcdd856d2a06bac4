// libcuda: error codes.
#include "cuda_internal.h"

CUresult to_cuda(enum outcome outcome)
{
	switch (outcome) {
	case OUTCOME_OK: return CUDA_SUCCESS;
	case OUTCOME_INVALID: return CUDA_ERROR_INVALID_VALUE;
	case OUTCOME_NOT_LOADED:
	case OUTCOME_NO_PERMISSION: return CUDA_ERROR_NO_DEVICE;
	case OUTCOME_MISMATCH: return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
	case OUTCOME_BUSY: return CUDA_ERROR_DEVICE_UNAVAILABLE;
	case OUTCOME_NO_MEMORY: return CUDA_ERROR_OUT_OF_MEMORY;
	case OUTCOME_NO_CONTEXT: return CUDA_ERROR_INVALID_CONTEXT;
	default: return CUDA_ERROR_UNKNOWN;
	}
}

#define ROW(name, code, description) {name, #name, description},
static const struct error {
	CUresult code;
	const char *name, *description;
} errors[] = {CUDA_ERRORS(ROW)};

static struct error find_error(CUresult code)
{
	for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
		if (errors[i].code == code)
			return errors[i];
	return (struct error){0};
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
	return name && (*name = find_error(error).name) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **description)
{
	return description && (*description = find_error(error).description) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
