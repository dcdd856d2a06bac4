package gputest

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestRedaction(t *testing.T) {
	const uuid = "8c1f2a3b-0d4e-4f56-a789-0123456789ab"
	redact := newRedactor("gpu7.corp.example", []v1alpha1.GPU{{Index: 3, GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-" + uuid}}})
	for text, want := range map[string]string{
		"CUDA was asked for GPU-" + uuid + ".":      "CUDA was asked for <GPU 3>.",
		"MIG-" + uuid + " in clique " + uuid + ".7": "<UUID> in clique <UUID>.7",
		"gpu7: gpu7.corp.example, and not gpu70":    "<host>: <host>, and not gpu70",
		"open /home/ada/driver/libcuda.so.1":        "open /home/<user>/driver/libcuda.so.1",
	} {
		if got := redact(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestAProductThatIsNotSimulatedIsComparedWithAnEarlierOne(t *testing.T) {
	simulated, err := loadSimulation()
	if err != nil {
		t.Fatal(err)
	}
	for capability, want := range map[string]string{"3.5": "Tesla K80", "7.0": "Tesla K80", "8.9": "NVIDIA A100 80GB PCIe", "9.0": "NVIDIA H100 80GB HBM3", "12.0": "NVIDIA B200"} {
		if got := simulated.nearest(model{ComputeCapability: capability}).Product; got != want {
			t.Errorf("compute capability %s gives %s, want %s", capability, got, want)
		}
	}

	r := &report{redact: newRedactor("nvidia", nil)}
	gpu := &subject{report: r, label: "GPU 0", answers: answers{}, simulatedProduct: "T4", simulated: answers{
		"memory": {"16 GiB"}, "readings": {"a", "b"}, "files": {"nvidia.icd", "other"},
	}}
	gpu.productAnswer("memory", "24 GiB")
	gpu.answer("readings", "c", "a")
	gpu.answer("files", "other", "nvidia.icd")
	want := []line{
		{noted, "GPU 0", "memory", "24 GiB"},
		{differs, "GPU 0", "readings", "only here: c; only simulated T4: b"},
		{passed, "GPU 0", "files", "the same 2 as simulated"},
	}
	if diff := cmp.Diff(want, r.Lines); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAMetricDiffersIfOnlyOneSideHasIt(t *testing.T) {
	smi := parseSMI("GPU-a, 70.25, N/A, 0\nUnable to determine the device handle for GPU1: Unknown Error\n", []string{"power", "heat", "errors"})
	if diff := cmp.Diff(map[string]smiValues{"GPU-a": {"power": 70.25, "errors": 0}}, smi); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	for _, test := range []struct {
		field string
		ours  samples
		want  verdict
	}{
		{"power", samples{"metric": 75}, passed},
		{"power", samples{"metric": 70250}, differs},
		{"heat", samples{}, passed},
		{"heat", samples{"metric": 0}, differs},
		{"errors", samples{}, differs},
	} {
		r := &report{redact: newRedactor("", nil)}
		if (counterpart{"metric", test.field, 0, 0.25}).compare(&subject{report: r}, test.ours, smi["GPU-a"]); r.Lines[0].Verdict != test.want {
			t.Errorf("%+v gives %+v", test, r.Lines[0])
		}
	}
}
