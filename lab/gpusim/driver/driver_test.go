package driver

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuwright/gpuwright/lab/gpusim/hardware"
)

const (
	testVersion = "580.178.04"
	allMinors   = 0xff
)

func newDriver(count int, model string) *Driver {
	machine := hardware.NewMachine("node", slices.Repeat(hardware.Spec{model}, count))
	return New(machine, Majors{}, NewState(count, testVersion).Booted(), func(_, _ State) error { return nil })
}

// process stands for a client library.
type process struct{ connection }

func start(t *testing.T, d *Driver, minors int) *process {
	t.Helper()
	p := &process{connection{driver: d}}
	expect(t, p.answer(fmt.Sprintf("open %s 42 0 %d", testVersion, minors)), "ok")
	return p
}

func (p *process) call(verb string, gpu int, arguments ...any) string {
	return ask(p.driver, fmt.Sprintln(append([]any{verb, p.session.id, gpu}, arguments...)...))
}

func ask(d *Driver, request string) string { return (&connection{driver: d}).answer(request) }

// expect checks that a reply has each of the given words.
func expect(t *testing.T, reply string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !slices.Contains(strings.Split(reply, "\t"), word) {
			t.Fatalf("reply %q lacks %q", reply, word)
		}
	}
}

func field(reply, key string) string {
	_, rest, _ := strings.Cut(reply, "\t"+key+"=")
	value, _, _ := strings.Cut(rest, "\t")
	return value
}

func injectFirst(t *testing.T, d *Driver, conditions Conditions) {
	t.Helper()
	if err := d.Inject(0, func(c *Conditions) { *c = conditions }); err != nil {
		t.Fatal(err)
	}
}

func TestSessionHasOnlyTheGPUsWhoseNodesOpened(t *testing.T) {
	d := newDriver(2, "A100")
	gpus := d.Status().GPUs
	p := start(t, d, 1<<gpus[1].Minor)
	expect(t, p.call("describe", 0), "uuid="+gpus[1].UUID)
	expect(t, p.call("describe", 1), "invalid")

	if err := d.Renumber(); err != nil {
		t.Fatal(err)
	}
	expect(t, p.call("describe", 0), "uuid="+gpus[1].UUID)
	expect(t, start(t, d, 1<<gpus[1].Minor).call("describe", 0), "uuid="+gpus[0].UUID)
}

func TestMinorsAreAPermutationOtherThanPCIOrder(t *testing.T) {
	for count := 2; count <= hardware.MaxGPUs; count++ {
		minors := NewState(count, "").Minors
		if distinct := slices.Compact(slices.Sorted(slices.Values(minors))); slices.IsSorted(minors) || len(distinct) != count {
			t.Errorf("%d GPUs have minors %v", count, minors)
		}
	}
}

func TestEndOfConnectionReleasesEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDriver(1, "T4")
		requests, client := io.Pipe()
		go d.ServeConn(struct {
			io.Reader
			io.Writer
		}{requests, io.Discard})
		if _, err := fmt.Fprintf(client, "open %s 42 0 1\ncreate-context 1 0\n", testVersion); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if gpu := d.Status().GPUs[0]; gpu.OpenHandles != 1 || gpu.Contexts != 1 || gpu.MemoryUsedBytes == 0 {
			t.Errorf("while connected: %+v", gpu)
		}
		if err := client.Close(); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if gpu := d.Status().GPUs[0]; gpu.OpenHandles != 0 || gpu.Contexts != 0 || gpu.MemoryUsedBytes != 0 || gpu.ContextsCreated != 1 {
			t.Errorf("afterwards: %+v", gpu)
		}
	})
}

func TestProcessesShareMemory(t *testing.T) {
	d := newDriver(1, "T4")
	owner, other := start(t, d, allMinors), start(t, d, allMinors)
	context := field(owner.call("create-context", 0), "context")
	free := field(owner.call("describe", 0), "free")

	expect(t, owner.call("allocate", 0, context, 0), "invalid")
	allocation := field(owner.call("allocate", 0, context, free), "allocation")
	expect(t, owner.call("allocate", 0, context, 1), "no-memory")
	expect(t, other.call("create-context", 0), "no-memory")
	expect(t, other.call("free", 0, context, allocation), "no-context")
	expect(t, other.call("processes", 0), "count=1", "pid0=42")

	expect(t, owner.call("free", 0, context, allocation), "ok")
	expect(t, owner.call("free", 0, context, allocation), "invalid")
	expect(t, owner.call("destroy-context", 0, context), "ok")
	expect(t, other.call("describe", 0), "used=0")
}

func TestConditionsAffectOneGPU(t *testing.T) {
	for _, test := range []struct {
		name                         string
		conditions                   Conditions
		work, ownContext, newProcess string
	}{
		{"healthy", Conditions{}, "corrupt=false", "ok", "ok"},
		{"exclusive", Conditions{ComputeMode: ComputeExclusive}, "ok", "ok", "busy"},
		{"prohibited", Conditions{ComputeMode: ComputeProhibited}, "ok", "busy", "busy"},
		{"oom", Conditions{OutOfMemory: true}, "ok", "no-memory", "no-memory"},
		{"corrupt", Conditions{Corrupt: true}, "corrupt=true", "ok", "ok"},
		{"lost", Conditions{Lost: true}, "lost", "lost", "lost"},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := newDriver(2, "A100")
			running := start(t, d, allMinors)
			context := field(running.call("create-context", 0), "context")
			injectFirst(t, d, test.conditions)

			expect(t, running.call("execute", 0, context), test.work)
			expect(t, running.call("create-context", 0), test.ownContext)
			expect(t, start(t, d, allMinors).call("create-context", 0), test.newProcess)
			expect(t, start(t, d, allMinors).call("create-context", 1), "ok")
		})
	}
}

func TestHungCallsEnd(t *testing.T) {
	for want, end := range map[string]func(*testing.T, *process){
		"ok":      func(t *testing.T, p *process) { injectFirst(t, p.driver, Conditions{}) },
		"lost":    func(t *testing.T, p *process) { injectFirst(t, p.driver, Conditions{Hung: true, Lost: true}) },
		"invalid": func(_ *testing.T, p *process) { p.answer("close") },
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDriver(2, "A100")
			p := start(t, d, allMinors)
			injectFirst(t, d, Conditions{Hung: true})
			reply := make(chan string)
			go func() { reply <- p.call("describe", 0) }()
			synctest.Wait()

			if blocked := d.Status().GPUs[0].BlockedCalls; blocked != 1 {
				t.Errorf("%d calls are blocked, want 1", blocked)
			}
			expect(t, p.call("identify", 0), "ok")
			expect(t, p.call("describe", 1), "ok")
			end(t, p)
			expect(t, <-reply, want)
		})
	}
}

func TestSlowGPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDriver(1, "T4")
		injectFirst(t, d, Conditions{Delay: time.Minute})
		began := time.Now()
		expect(t, start(t, d, allMinors).call("describe", 0), "ok")
		if took := time.Since(began); took != time.Minute {
			t.Errorf("the call took %v", took)
		}
	})
}

func TestNewLibrariesMismatchUntilReboot(t *testing.T) {
	d := newDriver(1, "T4")
	if err := d.SetVersion("590.48.01", false); err != nil {
		t.Fatal(err)
	}
	expect(t, ask(d, "open 590.48.01 42 0 1"), "mismatch")
	d.state = d.state.Booted()
	expect(t, ask(d, "open 590.48.01 42 0 1"), "ok")
}

func TestModules(t *testing.T) {
	d := newDriver(1, "T4")
	expect(t, ask(d, "majors"), "uvmLoaded=false")
	expect(t, ask(d, "load nouveau"), "not-found")
	expect(t, ask(d, "load nvidia-uvm"), "ok")
	expect(t, ask(d, "majors"), "uvmLoaded=true")

	d.state = NewState(1, "").Booted()
	expect(t, ask(d, "majors"), "not-loaded")
	expect(t, ask(d, "load nvidia"), "not-found")
	expect(t, ask(newDriver(0, ""), "load nvidia"), "no-device")
}

func TestStateStaysWhenItCannotBePublished(t *testing.T) {
	d := newDriver(1, "T4")
	d.publish = func(_, _ State) error { return errors.New("disk full") }
	expect(t, ask(d, "load nvidia_uvm"), "failed", "cause=disk full")
	expect(t, ask(d, "majors"), "uvmLoaded=false")
}

func TestTopology(t *testing.T) {
	expect(t, start(t, newDriver(1, "T4"), allMinors).call("nvlink", 0, 0), "unsupported")

	a100 := start(t, newDriver(3, "A100"), allMinors)
	expect(t, a100.call("nvlink", 0, 11), "switch=false", "bus="+field(a100.call("identify", 1), "bus"))
	expect(t, a100.call("nvlink", 0, 12), "invalid")
	expect(t, a100.call("nvlink", 2, 0), "active=false")

	h100 := start(t, newDriver(8, "H100"), allMinors)
	expect(t, h100.call("nvlink", 7, 17), "switch=true")
	for other, want := range []string{"unsupported", "level=10", "level=40", "level=40", "level=50"} {
		expect(t, h100.call("distance", 0, other), want)
	}
}

func TestMalformedRequests(t *testing.T) {
	d := newDriver(1, "T4")
	start(t, d, allMinors)
	for _, request := range []string{"", "bogus", "open", "open v x y z", "describe 1", "describe 9 0", "describe 1 -1", "allocate 1 0 1"} {
		expect(t, ask(d, request), "invalid")
	}
}

func TestPickMajorsAvoidsTheHosts(t *testing.T) {
	majors, err := PickMajors("Character devices:\n  1 mem\n120 taken\n\nBlock devices:\n121 disk\n")
	if err != nil || majors.NVIDIA != 121 {
		t.Errorf("got %+v, %v; want NVIDIA on 121", majors, err)
	}
	full := "Character devices:"
	for _, major := range localMajors {
		full += fmt.Sprintf("\n%3d taken", major)
	}
	if majors, err := PickMajors(full); err == nil {
		t.Errorf("got %+v on a host without free majors", majors)
	}
}
