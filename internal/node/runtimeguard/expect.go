package runtimeguard

import (
	"errors"
	"fmt"

	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/node/cri"
)

// Expectation is what a runtime has to say of itself afterwards.
type Expectation struct {
	CDI     bool   `json:"cdi,omitempty"`
	Handler string `json:"handler,omitempty"`
	Program string `json:"program,omitempty"`
	Default bool   `json:"default,omitempty"`
	// Former is a handler of ours that may go.
	Former string `json:"former,omitempty"`
	// SystemdCgroup is the default handler's setting, which ours has to keep.
	SystemdCgroup bool `json:"systemdCgroup,omitempty"`
	// Exact is true if no other setting may change.
	Exact bool `json:"exact,omitempty"`
}

// Met returns what a runtime lacks, or nil.
func (e *Expectation) Met(runtime *cri.Runtime) error {
	program, has := runtime.Programs[e.Handler]
	switch {
	case e.CDI && runtime.CDIDir == "":
		return errors.New(runtime.CDINote)
	// CRI-O names a handler's program only from 1.33.
	case e.Handler != "" && (!has || program != e.Program && (program != "" || runtime.Name == cri.Containerd)):
		return fmt.Errorf("%s has no handler %q of gpuwright's", runtime.Name, e.Handler)
	case e.Default && runtime.DefaultHandler != e.Handler && runtime.DefaultHandler != "":
		return fmt.Errorf("the default handler is %q", runtime.DefaultHandler)
	}
	return nil
}

func (e *Expectation) check(runtime *cri.Runtime, before, after cri.Settings) error {
	if err := e.Met(runtime); err != nil {
		return fmt.Errorf("after its restart, %w; if it reads another file, name that in runtime.configFile", err)
	}
	if e.Default && runtime.SystemdCgroup != e.SystemdCgroup {
		return errors.New("the new default handler has another cgroup driver than the old")
	}
	if others := before.Differences(after, []string{e.Handler, e.Former}); e.Exact && len(others) > 0 {
		return fmt.Errorf("its restart also changed %s; an edit of its files may have been waiting for one", text.Some(others))
	}
	return nil
}
