package images

import "testing"

func TestSearchLib64KeepsEveryOffset(t *testing.T) {
	const (
		debian = "code/lib/x86_64-linux-gnu/\x00/usr/lib/x86_64-linux-gnu/\x00/lib/\x00more"
		want   = "code/lib64////////////////\x00/usr/lib64////////////////\x00/lib/\x00more"
	)
	got, err := searchLib64([]byte(debian))
	if err != nil || string(got) != want || len(got) != len(debian) {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
	if _, err := searchLib64([]byte("another loader")); err == nil {
		t.Error("a loader without Debian's directories was accepted")
	}
}
