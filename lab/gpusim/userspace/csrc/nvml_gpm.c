// libnvidia-ml: GPU performance monitoring. A sample holds running sums, and a metric is their growth over time.
#include "nvml_internal.h"

#include <stdlib.h>

#if DRIVER_BRANCH >= 520

#define METRICS 5
#define REFRESH_US 100000

static const struct {
	unsigned id;
	const char *key;
} metrics[METRICS] = {
	{NVML_GPM_METRIC_GRAPHICS_UTIL, "gr-active"},
	{NVML_GPM_METRIC_ANY_TENSOR_UTIL, "tensor-active"},
	{NVML_GPM_METRIC_DRAM_BW_UTIL, "dram-active"},
	{NVML_GPM_METRIC_PCIE_TX_PER_SEC, "pcie-tx"},
	{NVML_GPM_METRIC_PCIE_RX_PER_SEC, "pcie-rx"},
};

struct nvmlGpmSample_st {
	bool taken;
	unsigned gpu;
	uint64_t micros, sums[METRICS]; // thousandths times microseconds
};

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *gpmSupport)
{
	struct reply gpu;
	TRY(device_query(device, gpmSupport, "telemetry", &gpu));
	if (gpmSupport->version != NVML_GPM_SUPPORT_VERSION)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	gpmSupport->isSupportedDevice = reply_number(&gpu, "gpm");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *gpmSample)
{
	TRY(check_call(gpmSample));
	gpmSample->handle = calloc(1, sizeof *gpmSample->handle);
	return gpmSample->handle ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t gpmSample)
{
	TRY(check_call(gpmSample.handle));
	free(gpmSample.handle);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t gpmSample)
{
	struct nvmlGpmSample_st *sample = gpmSample.handle;
	unsigned index;
	struct reply reply;
	TRY(device_index(device, sample, &index));
	TRY(to_nvml(gpu_query(&reply, index, "sample-gpm")));
	*sample = (struct nvmlGpmSample_st){.taken = true, .gpu = index, .micros = reply_number(&reply, "micros")};
	for (int i = 0; i < METRICS; i++)
		sample->sums[i] = reply_number(&reply, metrics[i].key);
	return NVML_SUCCESS;
}

// Every instance has its card's readings.
nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned gpuInstanceId, nvmlGpmSample_t gpmSample)
{
	nvmlGpuInstance_t instance;
	TRY(nvmlDeviceGetGpuInstanceById(device, gpuInstanceId, &instance));
	return nvmlGpmSampleGet(device, gpmSample);
}

static nvmlReturn_t compute(nvmlGpmMetric_t *metric, const struct nvmlGpmSample_st *first, const struct nvmlGpmSample_st *second)
{
	for (int i = 0; i < METRICS; i++) {
		if (metrics[i].id == metric->metricId) {
			metric->value = (second->sums[i] - first->sums[i]) / (second->micros - first->micros) / 1000.0;
			return NVML_SUCCESS;
		}
	}
	return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *metricsGet)
{
	TRY(check_call(metricsGet));
	if (metricsGet->version != NVML_GPM_METRICS_GET_VERSION)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	const struct nvmlGpmSample_st *first = metricsGet->sample1.handle, *second = metricsGet->sample2.handle;
	if (!first || !second || !first->taken || !second->taken || first->gpu != second->gpu ||
	    second->micros <= first->micros + REFRESH_US || metricsGet->numMetrics > NVML_GPM_METRIC_MAX)
		return NVML_ERROR_INVALID_ARGUMENT;
	for (unsigned i = 0; i < metricsGet->numMetrics; i++) {
		nvmlGpmMetric_t *metric = &metricsGet->metrics[i];
		*metric = (nvmlGpmMetric_t){.metricId = metric->metricId};
		metric->nvmlReturn = compute(metric, first, second);
	}
	return NVML_SUCCESS;
}

#endif
