#!/bin/bash
# The service that runs the program on a virtual host.
# The serial ports are, in order: the console, standard output, standard error, the exit code.
export PATH=/lab/bin:$PATH

# The program gets pipes, as it would format its output for a terminal.
relay() {
	stty -F "$1" raw -echo
	cat >"$1"
}
{ sh /lab/command 2>&1 >&3 3>&- | relay /dev/ttyS2; echo "${PIPESTATUS[0]}" >/dev/ttyS3; } 3>&1 | relay /dev/ttyS1
