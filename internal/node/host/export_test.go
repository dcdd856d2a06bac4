package host

import "testing"

// RecordLabels collects the SELinux labels that are set until the test ends.
func RecordLabels(t *testing.T) *[]string {
	var labels []string
	original := setLabel
	t.Cleanup(func() { setLabel = original })
	setLabel = func(_ int, name string, value []byte, _ int) error {
		labels = append(labels, name+"="+string(value))
		return nil
	}
	return &labels
}
