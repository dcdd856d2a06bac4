// gpuwright installs and inspects gpuwright, the GPU operator.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/gpuwright/gpuwright/internal/cli/commands"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second interrupt ends us at once
	os.Exit(commands.Run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}
