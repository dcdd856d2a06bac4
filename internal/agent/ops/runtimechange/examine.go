package runtimechange

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/containerdconfig"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/runtimeguard"
)

const (
	checkTimeout = time.Minute
	// maxDiff is the API's limit.
	maxDiff = 8192
)

// change is how a runtime differs from a policy. With neither a transaction nor a problem, it does not.
type change struct {
	transaction      *runtimeguard.Transaction
	problem, warning *v1alpha1.Finding

	// subject is the same for every change that puts the same settings in the same files.
	diff, purpose, subject string
	// files have edits of ours once it is made. cdi and handler say what for.
	files        []string
	cdi, handler bool
	main, model  string
	// endsCDI is true if the pods that have their GPUs through CDI could not restart afterwards.
	endsCDI bool
}

func refusal(format string, args ...any) *change {
	return &change{problem: findings.New(v1alpha1.ReasonRuntimeChangeRefused, format, args...)}
}

// examine changes nothing that the runtime reads.
func (m *Manager) examine(ctx context.Context, s *inventory.Survey, policy *v1alpha1.RuntimePolicy) *change {
	runtime := s.Runtime
	wanted, refused := m.want(runtime, policy)
	if refused != nil {
		return refused
	}
	expect := runtimeguard.Expectation{CDI: wanted.CDI, Handler: wanted.Handler, Program: wanted.Program, Default: wanted.Default, Former: m.ownHandler(runtime), SystemdCgroup: runtime.SystemdCgroup}
	if !wanted.CDI && wanted.Handler == "" && len(m.state.Files) == 0 {
		return &change{}
	}
	way := distro.WayFor(s.Platform.Distribution, runtime.Socket)
	byHand := func(why string) *change {
		// Edits that are there stay on record, and only a plan can say what is to become of them.
		if len(m.state.Files) > 0 {
			return refusal("gpuwright's edits stay as they are for now: %s", why)
		}
		c := &change{handler: wanted.Handler != ""}
		if err := m.installHandler(runtime, policy, m.wrappedProgram(runtime)); err != nil {
			return refusal("The handler cannot be put on the host: %v", err)
		}
		if expect.Met(runtime) != nil {
			c.problem = findings.New(v1alpha1.ReasonRuntimeChangeByHand, "The runtime is left as it is: %s", why)
			c.diff = bounded(containerdconfig.Instructions(runtime, way, wanted))
		}
		return c
	}
	if why := containerdconfig.Editable(runtime, way); why != "" {
		return byHand(why)
	}

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	configFile := string(policy.ConfigFile)
	if !policy.Asks() {
		configFile = m.state.Main
	}
	containerd, err := containerdconfig.Find(ctx, m.Root, runtime, way, configFile)
	if err != nil {
		return refusal("The runtime's files are not known: %v", err)
	}
	containerd.Earlier = m.state.Files
	plan, err := containerd.Plan(wanted)
	if err == nil && policy.EnableCDI && !wanted.CDI && plan.TouchesCDI() { // the state has been lost
		wanted.CDI, expect.CDI = true, true
		plan, err = containerd.Plan(wanted)
	}
	if err != nil {
		return byHand(err.Error())
	}
	if err := m.installHandler(runtime, policy, plan.ModelProgram); err != nil {
		return refusal("The handler cannot be put on the host: %v", err)
	}
	c := &change{files: plan.Files, cdi: wanted.CDI, handler: wanted.Handler != "", model: plan.Model, main: string(policy.ConfigFile)}
	if plan.Caveat != "" {
		c.warning = findings.New(v1alpha1.ReasonRuntimeChangeBlocksUpgrade, "%s", plan.Caveat)
	}
	if len(plan.Edits) == 0 {
		if err := expect.Met(runtime); err != nil {
			c.problem = findings.New(v1alpha1.ReasonRuntimeChangeRefused, "%s has the settings, but %v; restart %s, or name its file in runtime.configFile", containerd.Main, err, containerd.Unit)
		}
		return c
	}

	c.subject = v1alpha1.Fingerprint(wanted.CDI, wanted.Handler, wanted.Default, plan.Files)
	if fingerprint := v1alpha1.Fingerprint(plan.Edits); fingerprint != m.checked {
		if err := m.writable(ctx, containerd, plan); err != nil {
			return byHand(err.Error())
		}
		if c.problem = check(ctx, containerd, plan, wanted); c.problem == nil {
			m.checked = fingerprint
		}
	}
	if !policy.Asks() {
		c.main = m.state.Main
	}
	// An undo must not fail because of an edit of the admin's that was waiting for a restart.
	expect.Exact = policy.Asks() && !plan.Unmasks
	c.transaction = &runtimeguard.Transaction{
		Edits: plan.Edits, Unit: containerd.Unit, Socket: runtime.Socket, Expect: expect,
		RestartsItself: slices.ContainsFunc(plan.Edits, func(edit containerdconfig.Edit) bool { return path.Dir(edit.Path) == way.WatchedDir }),
	}
	c.diff, c.purpose, c.endsCDI = bounded(plan.Diff()), purpose(wanted), !wanted.CDI && plan.TouchesCDI() && !containerd.Merges
	return c
}

// want leaves out what the runtime has without us.
func (m *Manager) want(runtime *cri.Runtime, policy *v1alpha1.RuntimePolicy) (wanted containerdconfig.Wanted, refused *change) {
	if policy.EnableCDI && runtime.CDIDir == "" && !runtime.CDIOff {
		return wanted, refusal("CDI cannot be turned on: %s", runtime.CDINote)
	}
	wanted = containerdconfig.Wanted{CDI: policy.EnableCDI && (runtime.CDIOff || m.state.CDI), Model: m.state.Model}
	if policy.Handler == "" {
		return wanted, nil
	}
	if runtime.NamespaceAnnotation() == "" {
		return wanted, refusal("%s does not tell a handler a pod's namespace, so gpuwright has none for it; NVIDIA's container toolkit has", runtime.Name)
	}
	if _, err := m.Root.LookPath("ldconfig"); err != nil {
		return wanted, refusal("The host has no ldconfig, which the handler needs; where the distribution has a handler from NVIDIA, use that")
	}
	if program, taken := runtime.Programs[policy.Handler]; taken && !isHandler(program) && (program != "" || runtime.Name == cri.Containerd) {
		return wanted, refusal("The runtime has a handler %q already, which is not gpuwright's; remove that, or choose another name", policy.Handler)
	}
	if err := m.chooseDir(); err != nil {
		return wanted, refusal("The handler cannot be put on the host: %v", err)
	}
	wanted.Handler, wanted.Program, wanted.Default = policy.Handler, m.program(), policy.HandlerIsDefault
	return wanted, nil
}

func (m *Manager) writable(ctx context.Context, containerd *containerdconfig.Containerd, plan *containerdconfig.Plan) error {
	for _, edit := range plan.Edits {
		if !m.Root.CanHoldFiles(edit.Path) {
			return fmt.Errorf("%s is read-only", edit.Path)
		}
	}
	return runtimeguard.Usable(ctx, m.Root, containerd.Unit)
}

func check(ctx context.Context, containerd *containerdconfig.Containerd, plan *containerdconfig.Plan, wanted containerdconfig.Wanted) *v1alpha1.Finding {
	err := containerd.Check(ctx, plan)
	if err == nil && wanted.Handler != "" {
		err = containerd.Try(ctx, wanted.Program)
	}
	if err != nil {
		return findings.New(v1alpha1.ReasonRuntimeChangeRefused, "The check has failed: %v", err)
	}
	return nil
}

func purpose(wanted containerdconfig.Wanted) string {
	var parts []string
	if wanted.CDI {
		parts = append(parts, "CDI")
	}
	if wanted.Handler != "" {
		parts = append(parts, "the handler "+wanted.Handler)
	}
	return "the runtime's restart with " + cmp.Or(strings.Join(parts, " and "), "its own settings")
}

// bounded keeps the lines and their indentation, and no other character that is not text.
func bounded(diff string) string {
	var kept strings.Builder
	for line := range strings.Lines(diff) {
		if line = text.Indented(line, maxDiff/4) + "\n"; kept.Len()+len(line) <= maxDiff {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
