// Package version holds the one version that the CLI, the image and the chart share.
package version

// Version is that of Chart.yaml, as a test checks, unless `make VERSION=...` has had the linker set another.
var Version = "0.2.0"

// ExitMismatch is the exit code of a job whose chart is of another release.
const ExitMismatch = 78
