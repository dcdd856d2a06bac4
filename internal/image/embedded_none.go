//go:build !withimage

package image

var archive []byte
