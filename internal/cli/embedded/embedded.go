//go:build withimage

package embedded

import _ "embed"

// archive is laid over this path by make.
//
//go:embed image.tar
var archive []byte
