package driver

import "testing"

func TestUVMIsInUseWhileCUDAIsInitialized(t *testing.T) {
	d := newDriver(1, "T4")
	expect(t, ask(d, "unload nvidia-uvm"), "ok")
	expect(t, ask(d, "load nvidia-uvm"), "ok")
	start(t, d, allMinors) // NVML alone does not count.
	cuda := start(t, d, allMinors)
	expect(t, cuda.answer("hold-uvm"), "ok")
	expect(t, ask(d, "unload nvidia-uvm"), "busy")
	if users := d.Status().UVMUsers; users != 1 {
		t.Errorf("got %d users, want 1", users)
	}
	expect(t, cuda.answer("close"), "ok")
	expect(t, ask(d, "unload nvidia-uvm"), "ok")
	expect(t, ask(d, "majors"), "uvmLoaded=false")
}

func TestAnotherKernelDriverTakesTheGPU(t *testing.T) {
	d := newDriver(2, "A100")
	bind := func(kernelDriver string) {
		t.Helper()
		if err := d.Bind(0, kernelDriver); err != nil {
			t.Fatal(err)
		}
	}
	gpus, early := d.Status().GPUs, start(t, d, allMinors)
	bind("vfio-pci")
	expect(t, early.call("describe", 0), "lost")
	expect(t, start(t, d, allMinors).call("describe", 0), "uuid="+gpus[1].UUID)
	bind("nvidia")
	expect(t, start(t, d, allMinors).call("describe", 0), "uuid="+gpus[0].UUID)
}

func TestWhatABootLoads(t *testing.T) {
	for name, test := range map[string]struct {
		state  State
		module string
		uvm    bool
	}{
		"no driver":        {state: State{EagerUVM: true, Rivals: []string{""}}},
		"outer host's":     {state: State{OuterVersion: testVersion, EagerUVM: true, Rivals: []string{""}}, module: testVersion, uvm: true},
		"one card is free": {state: State{LibraryVersion: testVersion, Rivals: []string{"nouveau", ""}}, module: testVersion},
		"no card is free":  {state: State{LibraryVersion: testVersion, Rivals: []string{"nouveau"}}},
	} {
		if got := test.state.Booted(); got.ModuleVersion != test.module || got.UVMLoaded != test.uvm {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
