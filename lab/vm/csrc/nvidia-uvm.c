/* A stand-in for nvidia-uvm.ko. */
#include "standin.h"

/* Minor 1 is nvidia-uvm-tools. */
static struct devices uvm = { .name = "nvidia-uvm", .count = 2 };

static int __init uvm_init(void)
{
	nvidia_standin_attach(uvm.name);
	return devices_add(&uvm);
}
module_init(uvm_init);

static void __exit uvm_exit(void)
{
	devices_remove(&uvm);
}
module_exit(uvm_exit);

MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("Dual MIT/GPL");
