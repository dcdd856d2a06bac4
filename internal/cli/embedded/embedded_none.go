//go:build !withimage

package embedded

var archive []byte
