// Package imagename says what an image is called in a mirror. The controller and the CLI have to agree on that in every release.
package imagename

import (
	_ "crypto/sha256" // a digest is valid only if its hash is linked in
	"fmt"
	"strings"

	"github.com/distribution/reference"
)

// Local stands for the registry in the name of an image that nodes import from a file.
const Local = "localhost"

// Name is a whole name: it has a registry, and a tag or a digest.
type Name struct{ Registry, Path, Tag, Digest string }

// Parse refuses a name that leaves anything to a default.
func Parse(image string) (Name, error) {
	var name Name
	parsed, _ := reference.Parse(image) // its errors would repeat a password
	if named, ok := parsed.(reference.Named); ok {
		name.Registry, name.Path = reference.Domain(named), reference.Path(named)
	}
	if tagged, ok := parsed.(reference.Tagged); ok {
		name.Tag = tagged.Tag()
	}
	if digested, ok := parsed.(reference.Digested); ok {
		name.Digest = digested.Digest().String()
	}
	if !IsHost(name.Registry) || name.Tag+name.Digest == "" || name.Digest != "" && !strings.HasPrefix(name.Digest, "sha256:") {
		return Name{}, fmt.Errorf("%q is not an image's whole name, such as registry.example.com/team/app:1.0", Redact(image))
	}
	return name, nil
}

// IsHost reports whether a name's first element is a registry. Any other would silently mean a user on Docker Hub.
func IsHost(element string) bool { return strings.ContainsAny(element, ".:") || element == Local }

// Redact hides a password that was typed into an address.
func Redact(address string) string {
	if at := strings.LastIndex(address, "@"); at >= 0 && !strings.HasPrefix(address[at:], "@sha256:") {
		return "…" + address[at:]
	}
	return address
}

// Repository leaves out the tag and the digest.
func (n Name) Repository() string { return n.Registry + "/" + n.Path }

func (n Name) String() string {
	image := n.Repository()
	if n.Tag != "" {
		image += ":" + n.Tag
	}
	if n.Digest != "" {
		image += "@" + n.Digest
	}
	return image
}

// In puts a mirror, which may have a path, in the place of the registry. It changes no name that is in that mirror already.
func (n Name) In(mirror string) Name {
	if mirror != "" && !strings.HasPrefix(n.Repository(), mirror+"/") {
		n.Registry, n.Path, _ = strings.Cut(mirror+"/"+n.Path, "/")
	}
	return n
}

// Pulled returns the name that a driver's pod has for an image.
//
// One with a digest is OpenShift's Driver Toolkit. That changes with each upgrade of the cluster, whose own
// digest mirrors then have it before ours could, so it keeps its name.
func Pulled(image, mirror string) string {
	if name, err := Parse(image); err == nil && name.Digest == "" {
		return name.In(mirror).String()
	}
	return image
}
