package host

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
)

func TestParseCapability(t *testing.T) {
	if minor, mode, valid := parseCapability("DeviceFileMinor: 12\nDeviceFileMode: 292\nDeviceFileModify: 1"); minor != 12 || mode != 0o444 || !valid {
		t.Errorf("got %d, %s and %t", minor, mode, valid)
	}
}

func FuzzCapability(f *testing.F) {
	f.Add("DeviceFileMinor: 12\nDeviceFileMode: 4294967295\n")
	f.Fuzz(func(t *testing.T, content string) {
		if minor, mode, valid := parseCapability(content); valid && (mode&^fs.ModePerm != 0 || !strings.Contains(content, fmt.Sprint(minor))) {
			t.Errorf("got %d and %s", minor, mode)
		}
	})
}
