//go:build withimage

package image

import _ "embed"

// archive is put here by `make build`.
//
//go:embed image.tar
var archive []byte
