package driverimage

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

func FuzzLog(f *testing.F) {
	f.Add("+ apt-get update\nW: Failed to fetch http://user:secret@mirror/\nE: Unable to locate package linux-headers\n")
	f.Add("nv.c:1:2: error: \x1b[31mno\r\nWaiting for mlx5_ib and ib_umad kernel modules to be loaded")
	f.Fuzz(func(t *testing.T, log string) {
		run := Run{Version: "1", Kernel: "2", Pod: "p", Loaded: func(string) bool { return false }}
		for _, finding := range []*v1alpha1.Finding{run.Failure(log), run.Progress(log), run.Timeout(log, time.Hour)} {
			if finding.Reason == "" || len([]rune(finding.Evidence)) > 700 || strings.ContainsFunc(finding.Evidence, unicode.IsControl) {
				t.Errorf("got %+v", finding)
			}
		}
	})
}

// FuzzPlatform shows that what a node says of itself cannot lead to another repository.
func FuzzPlatform(f *testing.F) {
	f.Add("ubuntu", "24.04", "6.8.0-45-generic", true)
	f.Add("scos", "9", "5.14.0-1.el9.x86_64", false)
	f.Fuzz(func(t *testing.T, id, version, kernel string, precompiled bool) {
		const repository = "nvcr.io/nvidia/driver"
		image, err := Choose(v1alpha1.DriverChoice{Precompiled: precompiled}, &v1alpha1.Report{Platform: &v1alpha1.Platform{OSID: id, OSVersion: version, Kernel: kernel}})
		if err != nil {
			return
		}
		if name, err := imagename.Parse(image.Name(repository)); err != nil || name.Repository() != repository || name.Digest != "" {
			t.Errorf("the image is %s (%v)", image.Name(repository), err)
		}
	})
}
