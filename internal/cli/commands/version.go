package commands

import (
	"errors"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
)

type versionInfo struct {
	Version  string `json:"version"`
	Platform string `json:"platform"`
	// ImageDigest is left out by a build that carries no image.
	ImageDigest string `json:"imageDigest,omitempty"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version and the digest of the image that it carries",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			info := versionInfo{Version: version.Version, Platform: runtime.GOOS + "/" + runtime.GOARCH}
			if carried, err := embedded.Carried(); err == nil {
				info.ImageDigest = carried.Root.Digest.String()
			} else if !errors.Is(err, embedded.ErrNotCarried) {
				return err
			}
			return a.print(info, func(p *page) {
				p.line("gpuwright %s (%s)", info.Version, info.Platform)
				if info.ImageDigest != "" {
					p.line("image %s", info.ImageDigest)
				} else {
					p.line("%v", embedded.ErrNotCarried)
				}
			})
		},
	}
}
