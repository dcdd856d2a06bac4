// A stand-in for NVIDIA's setuid helper, which loads a module and makes its device nodes.
// Like the real one, it fails silently.
#include "client.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define CONTROL_MINOR 255

static bool is_node(const char *path, dev_t device)
{
	struct stat node;
	return stat(path, &node) == 0 && S_ISCHR(node.st_mode) && node.st_rdev == device;
}

static bool make_node(const char *path, dev_t device)
{
	if (is_node(path, device))
		return true;
	// Several processes may be initializing CUDA at once, so the node appears in one step.
	char staged[64];
	snprintf(staged, sizeof staged, "%s.%d", path, getpid());
	return (mknod(staged, S_IFCHR | 0666, device) == 0 && rename(staged, path) == 0) || is_node(path, device);
}

static bool make_nodes(const struct reply *majors, bool uvm, unsigned minor)
{
	if (uvm) {
		unsigned major = reply_number(majors, "uvm");
		return make_node("/dev/nvidia-uvm", makedev(major, minor)) &&
		       make_node("/dev/nvidia-uvm-tools", makedev(major, minor + 1));
	}
	char path[32] = "/dev/nvidiactl";
	if (minor != CONTROL_MINOR)
		snprintf(path, sizeof path, "/dev/nvidia%u", minor);
	return make_node(path, makedev(reply_number(majors, "nvidia"), minor));
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{"unified-memory", no_argument, NULL, 'u'},
		{"create-nvidia-device-file", required_argument, NULL, 'c'},
		{0},
	};
	bool uvm = false;
	int minor = -1;
	for (int option; (option = getopt_long(argc, argv, "uc:", options, NULL)) != -1;) {
		if (option == 'u') {
			uvm = true;
		} else if (option != 'c' || sscanf(optarg + (*optarg == '='), "%3d", &minor) != 1 || minor < 0 || minor > CONTROL_MINOR) {
			fputs("usage: nvidia-modprobe [-u] [-c MINOR]\n", stderr);
			return EXIT_FAILURE;
		}
	}
	umask(0);
	int driver = driver_connect();
	struct reply reply;
	bool done = geteuid() == 0 &&
		    driver_request(driver, &reply, "load %s", uvm ? "nvidia_uvm" : "nvidia") == OUTCOME_OK &&
		    driver_request(driver, &reply, "majors") == OUTCOME_OK &&
		    (minor < 0 || make_nodes(&reply, uvm, minor));
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
