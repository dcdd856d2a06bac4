package preview

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

func TestWhatAPolicyWouldDoToANode(t *testing.T) {
	const (
		t4   = `injection: {method: Mounts}, capabilities: [{indices: [0]}], gpus: [{index: 0, uuid: GPU-0, state: Healthy, product: T4}]`
		a100 = `{status: {injection: {method: CDI}, gpus: [{index: 0, uuid: GPU-0, migCapable: true}], capabilities: [{indices: [0], powerRange: {least: 100000, most: 300000},
			migProfiles: [{name: 1g.10gb, slices: 1, most: 7, placements: [{start: 0, size: 1}]}]}]}}`
		faulty = `injection: {method: CDI}, gpus: [{index: 1, uuid: GPU-1},
			{index: 0, uuid: GPU-0, pciAddress: a, state: Unhealthy, problem: {reason: GPUError}, fault: {recovery: Reset, since: "2026-01-01T00:00:00Z"}}]`
		old     = `runtime: {name: containerd, version: v1.7.24}, ` + t4
		withCDI = `{spec: {runtime: {enableCDI: true}}, status: {injection: {method: CDI}, hostChanges: [{kind: Edit}], runtime: {name: containerd, version: v1.7.24}, gpus: [{index: 0}]}}`
	)
	for name, test := range map[string]struct{ gpuNode, spec, want string }{
		"a fault alone":           {`{status: {` + faulty + `}}`, `{}`, ""},
		"a reset":                 {`{status: {` + faulty + `}}`, `{health: {repair: Reset}}`, "Repair[0]"},
		"and then a reboot":       {`{status: {` + faulty + `}}`, `{health: {repair: Reboot}}`, "Repair[0] Repair(all)"},
		"in a pause":              {`{status: {` + faulty + `}}`, `{health: {repair: Reset}, maintenance: {paused: true}}`, "Repair[0](waits)"},
		"CDI on":                  {`{status: {` + old + `}}`, `{runtime: {enableCDI: true}}`, "Runtime[]"},
		"CDI on, again":           {withCDI, `{runtime: {enableCDI: true}}`, ""},
		"CDI off":                 {withCDI, `{}`, "Runtime(all)"},
		"CDI on containerd 2":     {`{status: {runtime: {name: containerd, version: v2.1.0}, ` + t4 + `}}`, `{runtime: {enableCDI: true}}`, ""},
		"a handler":               {`{status: {` + old + `}}`, `{runtime: {handler: nvidia}}`, "Runtime[]"},
		"MIG":                     {a100, `{gpus: [{mig: {1g.10gb: 1}}]}`, "MIG(all)"},
		"a profile that it lacks": {a100, `{gpus: [{mig: {1g.5gb: 1}}]}`, "PolicyDoesNotFit"},
		"too low a power limit":   {a100, `{gpus: [{powerLimitWatts: 50}]}`, "PolicyDoesNotFit"},
		"DRA without CDI":         {`{status: {` + t4 + `}}`, `{allocation: DRA}`, "DRAUnavailable"},
		"an impossible reset":     {`{status: {repairObstacles: {reset: none}, ` + faulty + `}}`, `{health: {repair: Reset}}`, "RepairBlocked"},
		"time slices":             {a100, `{gpus: [{timeSlicing: {replicas: 4}, resourceName: a.b/c}]}`, "[0]: whole → 4 time slices as a.b/c"},
		"DRA":                     {a100, `{allocation: DRA}`, "[0]: whole → whole through DRA"},
		"MIG on a T4":             {`{status: {` + t4 + `}}`, `{gpus: [{mig: {1g.10gb: 1}}]}`, "PolicyDoesNotFit"},
		"the host's own version":  {`{status: {driver: {version: "580.1", source: Host}, ` + t4 + `}}`, `{driver: {version: "580.1"}}`, ""},
		"another than the host's": {`{status: {driver: {version: "580.10", source: Host}, ` + t4 + `}}`, `{driver: {version: "580.1"}}`, "DriverPolicyIgnored"},
	} {
		gpuNode, node, policies := &v1alpha1.GPUNode{}, &corev1.Node{}, make([]v1alpha1.GPUPolicy, 1)
		for text, into := range map[*string]any{&test.gpuNode: gpuNode, &test.spec: &policies[0].Spec} {
			if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(*text, "\t", "")), into); err != nil {
				t.Fatal(err)
			}
		}
		effect, _ := effectOn(node, gpuNode, new(policy.NewSet(policies).ResolveFor(node, gpuNode)), time.Now())
		var got []string
		for _, op := range effect.Operations {
			extent := fmt.Sprint(op.GPUs)
			if op.WholeNode {
				extent = "(all)"
			}
			if op.Waits != "" {
				extent += "(waits)"
			}
			got = append(got, op.Kind+extent)
		}
		for _, change := range effect.OfferChanges {
			got = append(got, fmt.Sprintf("%v: %s → %s", change.GPUs, change.From, change.To))
		}
		for _, problem := range effect.Problems {
			got = append(got, string(problem.Reason))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
