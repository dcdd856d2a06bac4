package containerdconfig

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	stockHandler = "runc"
	runcShim     = "io.containerd.runc.v2"
)

// Wanted is what gpuwright is to add to a configuration. With nothing in it, all is taken back.
type Wanted struct {
	CDI bool
	// Handler is to run Program in the place of runc.
	Handler, Program string
	Default          bool
	// Model is the handler that an earlier plan took the settings from.
	Model string
}

func (w *Wanted) any() bool { return w.CDI || w.Handler != "" }

// model returns the handler whose settings ours takes, which is the default one if that is a kind of runc.
// Its program is taken too, unless that grants GPUs itself.
func (w *Wanted) model(cri tree) (name, program string) {
	configured, _ := lookup(cri, "containerd", "default_runtime_name").(string)
	candidates := []string{cmp.Or(configured, stockHandler), w.Model}
	// A distribution may merge our drop-in into the files that we read.
	if configured != "" && configured == w.Handler {
		slices.Reverse(candidates)
	}
	for _, name := range candidates {
		kind, _ := lookup(cri, "containerd", "runtimes", name, "runtime_type").(string)
		program, _ := lookup(cri, "containerd", "runtimes", name, "options", "BinaryName").(string)
		if kind != runcShim {
			continue
		}
		if program == "" || program == w.Program || strings.HasPrefix(path.Base(program), "nvidia-") {
			program = stockHandler
		}
		return name, program
	}
	return stockHandler, stockHandler
}

// settings returns what has to be set in a CRI table, which stands under prefix.
func (w *Wanted) settings(cri tree, prefix []string) (settings []setting) {
	if w.CDI {
		settings = append(settings, setting{under(prefix, "enable_cdi"), true})
	}
	if w.Handler == "" {
		return settings
	}
	runtimes := under(prefix, "containerd", "runtimes")
	// containerd 1 drops its built-in handler as soon as a file names any.
	if named, _ := lookup(cri, "containerd", "runtimes").(tree); len(named) == 0 {
		settings = append(settings, setting{under(runtimes, stockHandler, "runtime_type"), runcShim})
	}
	model, _ := w.model(cri)
	modelTable, _ := lookup(cri, "containerd", "runtimes", model).(tree)
	modelOptions, _ := modelTable["options"].(tree)
	handler, options := tree{}, tree{}
	maps.Copy(handler, modelTable)
	maps.Copy(options, modelOptions)
	handler["runtime_type"], options["BinaryName"] = runcShim, w.Program
	delete(handler, "options")
	settings = append(settings, flatten(under(runtimes, w.Handler), handler)...)
	settings = append(settings, flatten(under(runtimes, w.Handler, "options"), options)...)
	if w.Default {
		settings = append(settings, setting{under(prefix, "containerd", "default_runtime_name"), w.Handler})
	}
	return settings
}
