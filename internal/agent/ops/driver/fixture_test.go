package driver

import (
	"errors"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// fixture is a manager on a host with one card, and the part of the agent that asks the driver.
type fixture struct {
	*Manager
	engine    *engine.Engine
	t         *testing.T
	spec      v1alpha1.GPUNodeSpec
	now       time.Time
	cudaFails bool
}

func newFixture(t *testing.T, root host.Root) *fixture {
	f := &fixture{Manager: &Manager{root: root}, t: t, now: time.Unix(1e9, 0)}
	f.restart()
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) restart() {
	journal, journalErr := host.OpenJournal(f.root)
	var errs []error
	f.engine, errs = engine.Open(f.root)
	manager, err := Open(f.root, journal, f.engine.Tracker(operation.Driver))
	f.must(errors.Join(append(errs, journalErr, err)...))
	f.engine.Register(operation.Driver, manager)
	f.Manager, manager.Now = manager, func() time.Time { return f.now }
}

func (f *fixture) survey() *inventory.Survey {
	s := &inventory.Survey{Platform: v1alpha1.Platform{Kernel: f.root.Kernel()}, LoadedDriver: f.root.LoadedDriver(), Cards: make([]inventory.Card, 1)}
	switch f.PointAtDriver(s); {
	case s.Blocker != nil:
	case s.LoadedDriver == "":
		s.Blocker = findings.New(v1alpha1.ReasonDriverNotInstalled, "no driver")
	default:
		if s.Driver, s.Cards[0].Probed = (&probe.Driver{Version: s.LoadedDriver}), (&probe.GPU{}); f.cudaFails {
			s.Cards[0].Problem = findings.New(v1alpha1.ReasonCUDACheckFailed, "wrong data")
		}
	}
	return s
}

// pass takes steps until there is something to wait for. The agent is killed between any two.
func (f *fixture) pass() *v1alpha1.Report {
	f.t.Helper()
	for range 16 {
		f.must(f.engine.Expire(f.now))
		s := f.survey()
		pass := &engine.Pass{Survey: s, Spec: &f.spec, Now: f.now, Again: f.Step(f.t.Context(), s, &f.spec).Again}
		if pass.Facts = s.Facts(&v1alpha1.Injection{}); !pass.Again {
			f.engine.Observe(f.t.Context(), pass)
			pass.Plan = plan.Make(plan.Input{Spec: f.spec, Facts: pass.Facts, Operations: f.engine.Operations()})
			f.must(f.engine.Step(f.t.Context(), pass))
		}
		if pass.Again {
			f.restart()
			continue
		}
		report := &v1alpha1.Report{Blocker: s.Blocker, Driver: &v1alpha1.Driver{}, Maintenance: f.maintenance.Report()}
		f.Describe(report)
		return report
	}
	f.t.Fatalf("the steps never end: %+v", f.state.Load)
	return nil
}
