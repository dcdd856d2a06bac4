// A stand-in for modprobe that knows the simulated driver's modules and never touches the real kernel.
#include "client.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

static bool quiet;

static bool load(const char *module)
{
	const char *cause = "Operation not permitted";
	struct reply reply;
	if (geteuid() == 0) {
		switch (driver_request(driver_connect(), &reply, "load %s", module)) {
		case OUTCOME_OK:
			return true;
		case OUTCOME_NOT_FOUND:
		case OUTCOME_INVALID: {
			struct utsname kernel;
			uname(&kernel);
			if (!quiet)
				fprintf(stderr, "modprobe: FATAL: Module %s not found in directory /lib/modules/%s\n", module, kernel.release);
			return false;
		}
		case OUTCOME_NO_DEVICE:
			cause = "No such device";
			break;
		default:
			cause = *reply_text(&reply, "cause") ? reply_text(&reply, "cause") : "the simulated driver does not answer";
		}
	}
	if (!quiet)
		fprintf(stderr, "modprobe: ERROR: could not insert '%s': %s\n", module, cause);
	return false;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{"all", no_argument, NULL, 'a'},
		{"quiet", no_argument, NULL, 'q'},
		{"use-blacklist", no_argument, NULL, 'b'},
		{0},
	};
	bool all = false;
	for (int option; (option = getopt_long(argc, argv, "abq", options, NULL)) != -1;) {
		if (option == '?') {
			fputs("modprobe: this stand-in only loads modules: modprobe [-abq] MODULE...\n", stderr);
			return EXIT_FAILURE;
		}
		all |= option == 'a';
		quiet |= option == 'q';
	}
	if (optind == argc) {
		fputs("modprobe: ERROR: missing parameters. See -h.\n", stderr);
		return EXIT_FAILURE;
	}
	// Without -a, the words after the module are its parameters.
	bool loaded = true;
	for (int i = optind; i < (all ? argc : optind + 1); i++)
		loaded &= load(argv[i]);
	return loaded ? EXIT_SUCCESS : EXIT_FAILURE;
}
