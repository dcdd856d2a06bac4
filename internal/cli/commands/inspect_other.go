//go:build !linux

package commands

import (
	"context"
	"errors"
)

func inspectHost(context.Context) (*inspection, error) {
	return nil, errors.New("inspect looks at the machine that it runs on, which has to be Linux; for a cluster, use `gpuwright status`")
}
