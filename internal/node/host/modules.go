package host

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
)

// ModuleName returns the kernel's name for a module, from its file or from a name with hyphens.
func ModuleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// ModuleLoaded reports whether a kernel module has finished loading.
func (r Root) ModuleLoaded(name string) bool {
	return r.Value(path.Join("/sys/module", ModuleName(name), "initstate")) == "live"
}

// Kernel returns the running kernel's release.
func (r Root) Kernel() string { return r.Value("/proc/sys/kernel/osrelease") }

// ModuleFile is a module that modprobe could load.
type ModuleFile struct {
	Path string
	// Needs names all the modules that have to be loaded first, in that order.
	Needs []string
}

// FindModule looks a module up in the index of one kernel's modules.
func (r Root) FindModule(kernel, name string) (ModuleFile, bool) {
	dir := path.Join("/lib/modules", kernel)
	for line := range strings.Lines(r.Value(path.Join(dir, "modules.dep"))) {
		file, needed, _ := strings.Cut(line, ":")
		if ModuleName(file) != ModuleName(name) {
			continue
		}
		found := ModuleFile{Path: path.Join(dir, file)}
		for _, dependency := range slices.Backward(strings.Fields(needed)) {
			found.Needs = append(found.Needs, ModuleName(dependency))
		}
		return found, true
	}
	return ModuleFile{}, false
}

// ModuleOptions returns the parameters that /etc/modprobe.d gives a module.
func (r Root) ModuleOptions(name string) (options []string) {
	const dir = "/etc/modprobe.d"
	entries, _ := r.ReadDir(dir)
	for _, entry := range entries {
		for line := range strings.Lines(r.Value(path.Join(dir, entry.Name()))) {
			if words := strings.Fields(line); path.Ext(entry.Name()) == ".conf" && len(words) > 2 && words[0] == "options" && ModuleName(words[1]) == ModuleName(name) {
				options = append(options, words[2:]...)
			}
		}
	}
	return options
}

// RefusesUnsignedModules says why the kernel would refuse a module that nobody has signed, or nothing.
func (r Root) RefusesUnsignedModules() string {
	// The variable's value follows four bytes of attributes.
	variable, _ := r.ReadFile("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
	secureBoot := len(variable) == 5 && variable[4] == 1
	lockdown := r.Value("/sys/kernel/security/lockdown")
	locked := strings.Contains(lockdown, "[") && !strings.Contains(lockdown, "[none]")
	switch {
	// With its checks turned off in the boot loader, Secure Boot locks nothing down.
	case secureBoot && (locked || lockdown == ""):
		return "Secure Boot is on"
	case locked:
		return "The kernel is locked down"
	case r.Value("/sys/module/module/parameters/sig_enforce") == "Y":
		return "The kernel enforces module signatures"
	}
	return ""
}

// LoadModule loads a kernel module with the host's modprobe.
func (j *Journal) LoadModule(ctx context.Context, name string) error {
	return j.load(ctx, name, "modprobe", name)
}

// InsertModule loads a module's file with the host's insmod.
func (j *Journal) InsertModule(ctx context.Context, file string, parameters []string) error {
	return j.load(ctx, file, "insmod", append([]string{file}, parameters...)...)
}

func (j *Journal) load(ctx context.Context, module, program string, args ...string) error {
	if j.root.ModuleLoaded(module) {
		return nil
	}
	if err := j.ExpectModule(module); err != nil {
		return err
	}
	err := j.root.Run(ctx, program, args...)
	// If somebody else loads it later, it is theirs.
	if err != nil && ctx.Err() == nil && !j.root.ModuleLoaded(module) {
		_ = j.forget(func(c Change) bool { return c.Kind == ChangeModule && ModuleName(c.Target) == ModuleName(module) })
	}
	return err
}

// ExpectModule records a module that another program is about to load for us.
func (j *Journal) ExpectModule(module string) error {
	return j.record(Change{Kind: ChangeModule, Target: strings.ReplaceAll(ModuleName(module), "_", "-")})
}

// LoadedByUs reports whether a module was loaded through this journal, in this boot.
func (j *Journal) LoadedByUs(module string) bool {
	return slices.ContainsFunc(j.changes, func(c Change) bool { return c.Kind == ChangeModule && ModuleName(c.Target) == ModuleName(module) })
}

// Unload unloads a module. It uses rmmod, since modprobe -r goes on to unload what the module needed.
func (r Root) Unload(ctx context.Context, module string) error {
	name := ModuleName(module)
	if !r.ModuleLoaded(name) {
		return nil
	}
	if users := r.Value(path.Join("/sys/module", name, "refcnt")); users != "0" {
		return fmt.Errorf("the module %s is in use", name)
	}
	return r.Run(ctx, "rmmod", name)
}
