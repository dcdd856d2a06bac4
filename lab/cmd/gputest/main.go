// gputest runs gpuwright's code on this machine's GPUs, and compares the answers with the simulation's. `make test-gpu` builds it.
package main

import (
	"os"

	"github.com/moby/sys/reexec"

	"github.com/gpuwright/gpuwright/lab/gputest"
)

func main() {
	if !reexec.Init() {
		os.Exit(gputest.Main())
	}
}
