/* A stand-in for nvidia-modeset.ko. */
#include "standin.h"

static struct devices modeset = { .name = "nvidia-modeset", .major = NVIDIA_MAJOR, .minor = 254, .count = 1 };

static int __init modeset_init(void)
{
	nvidia_standin_attach(modeset.name);
	return devices_add(&modeset);
}
module_init(modeset_init);

static void __exit modeset_exit(void)
{
	devices_remove(&modeset);
}
module_exit(modeset_exit);

MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("Dual MIT/GPL");
