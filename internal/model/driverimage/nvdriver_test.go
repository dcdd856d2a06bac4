package driverimage

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestChoose(t *testing.T) {
	const k80, v100, a100, gh200, b200 = "102d", "1db4", "20b5", "2342", "2901"
	type choice = v1alpha1.DriverChoice
	for _, test := range []struct {
		os, cards, has string
		choice         choice
		want           string
	}{
		{os: "ubuntu 24.04", cards: a100, want: "580.178.04-ubuntu24.04 "},
		{os: "rocky 9.6", cards: v100, want: "580.178.04-rocky9 Proprietary"},
		{os: "rhel 10.0", cards: b200, want: "580.178.04-rhel10 Open"},
		{os: "rhel 9.6", cards: a100, choice: choice{Version: "580.82.07"}, want: "580.82.07-rhel9.6 "},
		{os: "rhel 8.10", cards: a100, choice: choice{Version: "570.172.08"}, want: "570.172.08-rhel8.10 "},
		{os: "rhcos 4.17", cards: a100, want: "580.178.04-rhel9 "},
		{os: "rhcos 4.17", cards: a100, choice: choice{Version: "570.172.08"}, want: "570.172.08-rhcos4.17 "},
		{os: "ubuntu 26.04", cards: gh200, want: "595.91.07-ubuntu26.04 Open"},
		{os: "ubuntu 20.04", cards: k80, want: "470.256.02-ubuntu20.04 Proprietary"},
		{os: "ubuntu 24.04", cards: a100, has: "570.1", want: "570.1-ubuntu24.04 "},
		{os: "ubuntu 24.04", cards: a100, has: "595", want: "595.91.07-ubuntu24.04 "},
		{os: "ubuntu 24.04", cards: a100, choice: choice{Precompiled: true}, want: "580-6.8.0-45-generic-ubuntu24.04 "},
		{os: "debian 12", cards: a100, choice: choice{Image: "own/driver"}, want: "580.178.04-debian12 "},

		{os: "debian 12", cards: a100, want: "no driver image for debian 12"},
		{os: "x/../y 1", cards: a100, choice: choice{Image: "own/driver"}, want: "no driver image for"},
		{os: "ubuntu 24.04", cards: k80, want: "no image of driver branch 470 for ubuntu24.04"},
		{os: "ubuntu 24.04", cards: v100, choice: choice{Version: "595.91.07"}, want: "branch 595 does not support"},
		{os: "ubuntu 24.04", cards: v100 + " " + b200, want: "needs the Open kernel module, but GPU 0"},
		{os: "rocky 9.6", cards: a100, choice: choice{Precompiled: true}, want: "no precompiled driver image for rocky9"},
	} {
		id, version, _ := strings.Cut(test.os, " ")
		report := &v1alpha1.Report{
			Platform:      &v1alpha1.Platform{OS: test.os, OSID: id, OSVersion: version, Kernel: "6.8.0-45-generic"},
			ManagedDriver: &v1alpha1.ManagedDriver{Version: test.has},
		}
		for i, card := range strings.Fields(test.cards) {
			report.GPUs = append(report.GPUs, v1alpha1.GPU{Index: int32(i), PCIDeviceID: card})
		}
		if image, err := Choose(test.choice, report); err != nil && !strings.Contains(err.Error(), test.want) || err == nil && fmt.Sprint(image.Tag, " ", image.KernelModule) != test.want {
			t.Errorf("%+v: got %+v and %v", test, image, err)
		}
	}
}

func TestTheCauseIsFoundInTheLog(t *testing.T) {
	const leaving = "\nStopping NVIDIA persistence daemon...\nUnloading NVIDIA driver kernel modules...\n"
	for _, test := range []struct {
		log    string
		reason v1alpha1.Reason
		quoted string
	}{
		{"W: Failed to fetch http://me:secret@proxy/InRelease\nCould not resolve Linux kernel version", v1alpha1.ReasonPackageMirrorUnreachable, "http://REDACTED@proxy/InRelease"},
		{"Could not resolve Linux kernel version", v1alpha1.ReasonKernelHeadersMissing, "Linux kernel version"},
		{"nv.c:1:2: warning: x\nnv.c:3:4: error: no y\nERROR: Installation has failed.", v1alpha1.ReasonDriverBuildFailed, "nv.c:3:4: error: no y"},
		{"modprobe: ERROR: could not insert 'nvidia': Key was rejected by service", v1alpha1.ReasonUnsignedModulesRefused, "by service"},
		{"Starting NVIDIA fabric manager daemon...\nnv-fabricmanager failed to start", v1alpha1.ReasonFabricNotReady, "failed to start"},
		{"+ false\n\x1b[2Jsomething new", v1alpha1.ReasonDriverBuildFailed, ": [2Jsomething new"},
	} {
		if got := (Run{Loaded: func(string) bool { return false }}).Failure(test.log + leaving); got.Reason != test.reason || !strings.HasSuffix(got.Evidence, test.quoted) {
			t.Errorf("%q: got %+v", test.log, got)
		}
	}
}

func TestOnlyAnUnmirroredRHELBuildBorrowsTheSubscription(t *testing.T) {
	pod := Pod{Image: &Image{}, Platform: v1alpha1.Platform{OSID: "rhel"}, Policy: &v1alpha1.DriverPolicy{}}
	for _, want := range []bool{true, false} {
		_, spec := pod.Build()
		if got := strings.Contains(fmt.Sprint(spec.Containers[0].VolumeMounts), "/run/secrets/etc-pki-entitlement"); got != want {
			t.Errorf("with the mirror %v, the entitlement is mounted: %t", pod.Policy.PackageMirror, got)
		}
		pod.Policy.PackageMirror = &v1alpha1.Files{}
	}
}
