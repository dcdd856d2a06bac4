package window

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func sixHours(schedule, zone string) v1alpha1.MaintenanceWindow {
	return v1alpha1.MaintenanceWindow{Schedule: schedule, TimeZone: zone, Duration: metav1.Duration{Duration: 6 * time.Hour}}
}

func TestWhenWindowsAreOpen(t *testing.T) {
	saturday, berlin := sixHours("0 2 * * 6", ""), sixHours("0 22 * * *", "Europe/Berlin")
	type windows = []v1alpha1.MaintenanceWindow
	for name, test := range map[string]struct {
		windows    windows
		now, until string
		open       bool
	}{
		"before":                  {windows{saturday}, "2026-01-03 01:59:59", "2026-01-03 02:00:00", false},
		"as it opens":             {windows{saturday}, "2026-01-03 02:00:00", "2026-01-03 08:00:00", true},
		"as it closes":            {windows{saturday}, "2026-01-03 08:00:00", "2026-01-10 02:00:00", false},
		"past midnight":           {windows{berlin}, "2026-01-02 02:59:00", "2026-01-02 03:00:00", true},
		"in summer":               {windows{berlin}, "2026-07-02 02:59:00", "2026-07-02 20:00:00", false},
		"the sooner of two":       {windows{saturday, berlin}, "2026-01-02 12:00:00", "2026-01-02 21:00:00", false},
		"beside one that is void": {windows{sixHours("0 0 30 2 *", ""), saturday}, "2026-01-03 03:00:00", "2026-01-03 08:00:00", true},
		"none":                    {nil, "2026-01-03 03:00:00", "0001-01-01 00:00:00", true},
		"none that is valid":      {windows{sixHours("* * * * *", "Mars")}, "2026-01-03 03:00:00", "0001-01-01 00:00:00", false},
	} {
		now, err := time.Parse(time.DateTime, test.now)
		if got := At(test.windows, now); err != nil || got.Open != test.open || got.Until.UTC().Format(time.DateTime) != test.until {
			t.Errorf("%s: got %+v and %v", name, got, err)
		}
	}
}

func TestAWindowThatIsNotValidIsNamed(t *testing.T) {
	for want, window := range map[string]v1alpha1.MaintenanceWindow{
		"above maximum": sixHours("0 24 * * *", ""), "never comes": sixHours("0 0 31 4 *", ""), "interval": sixHours("@every 1h", ""),
		`"CEST"`: sixHours("@daily", "CEST"), `"Local"`: sixHours("@daily", "Local"), "5 fields": sixHours("TZ=UTC", ""),
	} {
		if err := Validate([]v1alpha1.MaintenanceWindow{sixHours("0 0 29 2 *", "Asia/Kolkata"), window}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "[1]") {
			t.Errorf("%+v gives %v, want %s", window, err, want)
		}
	}
}
