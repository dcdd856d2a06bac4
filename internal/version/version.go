// Package version holds the one version that the CLI, the image and the chart share.
package version

// Version equals the chart's version and appVersion; a test holds them together.
const Version = "0.1.0"

// ExitMismatch is the exit code of a pod whose chart is of another release. Every release has to keep it.
const ExitMismatch = 78
