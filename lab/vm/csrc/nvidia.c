/* A stand-in for nvidia.ko: its parameters, its firmware, its devices and a dependency. */
#include <linux/crc-itu-t.h>
#include <linux/device.h>
#include <linux/firmware.h>

#include "standin.h"

#define GSP_FIRMWARE "nvidia/" DRIVER_VERSION "/gsp_ga10x.bin"

static int NVreg_EnableGpuFirmware = 18;
module_param(NVreg_EnableGpuFirmware, int, 0444);
static char *NVreg_RegistryDwords = "";
module_param(NVreg_RegistryDwords, charp, 0444);

static struct devices gpus = { .name = "nvidia", .major = NVIDIA_MAJOR, .minor = 0, .count = 254 };
static struct devices control = { .name = "nvidiactl", .major = NVIDIA_MAJOR, .minor = 255, .count = 1 };

void nvidia_standin_attach(const char *name)
{
	pr_info("nvidia: %s attached\n", name);
}
EXPORT_SYMBOL(nvidia_standin_attach);

static int load_firmware(void)
{
	/* Firmware is requested for a device, and there is no GPU. */
	struct device *device = root_device_register("nvidia");
	const struct firmware *firmware;
	int err;

	if (IS_ERR(device))
		return PTR_ERR(device);
	err = request_firmware(&firmware, GSP_FIRMWARE, device);
	if (!err) {
		/* The checksum is what makes this module depend on an in-tree one. */
		pr_info("nvidia: stand-in %s, firmware checksum %04x\n", DRIVER_VERSION,
			crc_itu_t(0, firmware->data, firmware->size));
		release_firmware(firmware);
	}
	root_device_unregister(device);
	return err;
}

static int __init nvidia_init(void)
{
	int err = load_firmware();

	if (err)
		return err;
	err = devices_add(&gpus);
	if (err)
		return err;
	err = devices_add(&control);
	if (err)
		devices_remove(&gpus);
	return err;
}
module_init(nvidia_init);

static void __exit nvidia_exit(void)
{
	devices_remove(&control);
	devices_remove(&gpus);
}
module_exit(nvidia_exit);

MODULE_FIRMWARE(GSP_FIRMWARE);
MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("Dual MIT/GPL");
