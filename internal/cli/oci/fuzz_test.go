package oci

import (
	"testing"
)

func FuzzArchive(f *testing.F) {
	f.Add(formatOne())
	f.Fuzz(func(t *testing.T, content []byte) {
		if archive, err := open(t.Context(), content); err == nil && len(archive.Images) == 0 {
			t.Error("an archive with no image is accepted")
		}
	})
}

// FuzzIndex gets past the checksum, as one who knows the format would.
func FuzzIndex(f *testing.F) {
	for _, old := range []string{`"size":`, `sha256:`, `nvcr.io`, `"1"`, `manifest.v1`, `"manifests":[`} {
		f.Add(old, old+"1")
	}
	f.Fuzz(func(t *testing.T, old, replacement string) {
		if old == "" {
			return
		}
		archive, err := open(t.Context(), repack(old, replacement))
		if err != nil {
			return
		}
		for _, image := range archive.Images {
			if archive.entries[blobDir+image.Root.Digest.Hex] == nil {
				t.Errorf("%s is accepted, and is not there", image.Root.Digest)
			}
		}
	})
}
