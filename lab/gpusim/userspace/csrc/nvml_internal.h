// What the files of libnvidia-ml share.
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "session.h"

// Returns from the calling function unless the call succeeds.
#define TRY(call)                                     \
	do {                                          \
		nvmlReturn_t result_ = (call);        \
		if (result_ != NVML_SUCCESS)          \
			return result_;               \
	} while (0)

#pragma GCC visibility push(hidden)

nvmlReturn_t to_nvml(enum outcome outcome);

// Checks what every device call checks: the library, the handle and the output pointer.
nvmlReturn_t device_index(nvmlDevice_t device, const void *output, unsigned *index);

nvmlReturn_t copy_text(char *buffer, unsigned length, const char *text);

#pragma GCC visibility pop
