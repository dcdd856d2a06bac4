package hardware

import "testing"

func TestParseSpec(t *testing.T) {
	for _, text := range []string{"0", "1xT4", "2xA100", "8xH100", "2xA100+1xL4+1xA30"} {
		if spec, err := ParseSpec(text); err != nil || spec.String() != text {
			t.Errorf("ParseSpec(%q) = %v, %v", text, spec, err)
		}
	}
	for _, text := range []string{"", "2", "A100", "0xT4", "-1xT4", "9xH100", "2xV100", "1xT4+", "5xT4+4xL4", "1xT4+1xH100"} {
		if spec, err := ParseSpec(text); err == nil {
			t.Errorf("ParseSpec(%q) = %v, want an error", text, spec)
		}
	}
}
