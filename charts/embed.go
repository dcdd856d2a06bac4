// Package charts holds the Helm chart, for the CLI to embed.
package charts

import "embed"

// Files holds the chart under gpuwright/.
//
//go:embed all:gpuwright
var Files embed.FS
