// Package version holds the one version that the CLI, the image and the chart share.
package version

// Version equals the chart's version and appVersion; a test holds them together.
const Version = "0.1.0"
