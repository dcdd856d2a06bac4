/* What the stand-ins for NVIDIA's kernel modules share. They drive no hardware. */
#ifndef STANDIN_H
#define STANDIN_H

#include <linux/cdev.h>
#include <linux/fs.h>
#include <linux/module.h>

#define NVIDIA_MAJOR 195

/* Calling this is what makes a module depend on nvidia.ko. */
void nvidia_standin_attach(const char *name);

/* A range of character devices. Major 0 asks for a dynamic one. No node is made in /dev. */
struct devices {
	const char *name;
	unsigned int major, minor, count;
	struct cdev cdev;
};

/* An open file holds a reference to the owner, which is all that these devices do. */
static const struct file_operations device_operations = { .owner = THIS_MODULE };

static inline int devices_add(struct devices *d)
{
	dev_t first = MKDEV(d->major, d->minor);
	int err = d->major ? register_chrdev_region(first, d->count, d->name) :
			     alloc_chrdev_region(&first, d->minor, d->count, d->name);

	if (err)
		return err;
	cdev_init(&d->cdev, &device_operations);
	d->cdev.owner = THIS_MODULE;
	err = cdev_add(&d->cdev, first, d->count);
	if (err)
		unregister_chrdev_region(first, d->count);
	return err;
}

static inline void devices_remove(struct devices *d)
{
	dev_t first = d->cdev.dev;

	cdev_del(&d->cdev);
	unregister_chrdev_region(first, d->count);
}

#endif
