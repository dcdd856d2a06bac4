// Package containerdconfig works out how to give containerd a setting, by each distribution's own way in, and how to take it back.
// It changes nothing itself.
package containerdconfig

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	// dropInName sorts last, as the last import wins.
	dropInName = "zz-gpuwright.toml"
	dropInNote = "# gpuwright writes this file for a GPUPolicy's spec.runtime, and removes it with that.\n"
	copyNote   = "# An import replaces a whole table in containerd 1, so the other CRI settings are copied here. Edit the originals.\n"

	// A file that had to be made begins as one of these, and is removed if no more is left of it.
	newConfig   = "version = 2 # gpuwright made this file\n"
	newTemplate = `{{/* gpuwright made this file */}}{{ template "base" . }}` + "\n"
)

// Edit is one file's change. A file with no text does not exist.
type Edit struct {
	Path   string `json:"path"`
	Before string `json:"before"`
	After  string `json:"after"`
	// Mode is the file's own, or else lets only root read it.
	Mode uint32 `json:"mode"`
}

// Plan takes a runtime from its files as they are to what is wanted.
type Plan struct {
	// Edits are in the order in which to make them, and leave out the files that stay as they are.
	Edits []Edit
	// Files are those that have something of gpuwright's afterwards.
	Files []string
	// Model is the handler that ours copies, and ModelProgram what that runs.
	Model, ModelProgram string
	// Unmasks is true if a copy of other settings is replaced. They may have been edited since, and then change too.
	Unmasks bool
	// Caveat is what the admin has to know while the change stands.
	Caveat string

	// trial is containerd's files as they would be, the main one first.
	trial []document
}

// Files is where and how a containerd is configured.
type Files struct {
	Root host.Root
	Main string
	Way  distro.Way
	// Merges is true from containerd 2, whose imports add to a table.
	Merges bool
	// Earlier are the Files of the last plan that was carried out.
	Earlier []string
}

// planner has the text that each file is to have.
type planner struct {
	Files
	Plan
	wanted    Wanted
	documents []document
	version   int64
	cri       tree
	last      *document
	texts     map[string]string
}

// Plan reads the files.
func (f Files) Plan(wanted Wanted) (*Plan, error) {
	p := &planner{Files: f, wanted: wanted, texts: map[string]string{}}
	var err error
	if p.documents, err = load(f.Root, f.Main); err != nil {
		return nil, err
	}
	if main := &p.documents[0]; main.text == "" && wanted.any() {
		main.text, main.tree = newConfig, tree{"version": int64(2)}
	}
	p.version = p.documents[0].version(1)
	p.cri, p.last = effective(p.documents, p.version, f.Merges)
	p.Model, p.ModelProgram = wanted.model(p.cri)
	p.trial = slices.Clone(p.documents)
	if wanted.any() {
		if err := p.place(); err != nil {
			return nil, err
		}
	}
	p.Plan.Files = slices.Sorted(maps.Keys(p.texts))
	return &p.Plan, p.compare()
}

func (p *planner) place() error {
	main := &p.documents[0]
	dropIn := main.importedDropIn()
	switch {
	case p.Way.GoTemplates != nil:
		return p.besideTemplate()
	case p.Way.WatchedDir != "" && p.Way.Manages(main.text):
		if p.version == 2 {
			p.Caveat = p.Way.Version2Caveat
		}
		return p.asDropIn(path.Join(p.Way.WatchedDir, dropInName), false)
	case p.Way.Template != "":
		return p.inPlace(main, path.Join(path.Dir(main.path), p.Way.Template))
	case dropIn != "" && (p.Merges || p.Way.PrefersDropIn):
		return p.asDropIn(dropIn, !p.Merges)
	}
	return p.inPlace(p.last, p.last.path)
}

// inPlace edits source, which is d itself or what d is made from.
func (p *planner) inPlace(d *document, source string) error {
	settings := p.wanted.settings(p.cri, criTable(d.version(p.version)))
	text, err := apply(d.text, settings)
	if err != nil {
		return fmt.Errorf("%s: %w", d.path, err)
	}
	p.trial[slices.IndexFunc(p.trial, func(other document) bool { return other.path == d.path })].text = text
	if source != d.path {
		if text, err = read(p.Root, source); err != nil || text == "" {
			return errors.Join(fmt.Errorf("%s cannot be read", source), err)
		}
		if text, err = apply(strip(text), settings); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	p.texts[source] = text
	return nil
}

func (p *planner) asDropIn(file string, withCopy bool) error {
	table := criTable(p.version)
	note, content := dropInNote, tree{"version": p.version}
	if withCopy {
		note += copyNote
		put(content, setting{table, p.cri})
	}
	text, err := toml.Marshal(content)
	if err != nil {
		return err
	}
	p.texts[file], err = apply(note+string(text), p.wanted.settings(p.cri, table))
	p.trial = append(p.trial, document{path: file, text: p.texts[file]})
	return err
}

// besideTemplate is for a file that is made anew at each start. A template cannot reopen the tables of its base, so
// the settings go in a drop-in, in the directory that later releases import by themselves.
func (p *planner) besideTemplate() error {
	main := &p.documents[0]
	dir, names := path.Dir(main.path), p.Way.GoTemplates
	if !p.Merges {
		names = names[1:]
	}
	name := names[len(names)-1]
	if p.version >= 3 {
		name = names[0]
	}
	// To make the first would hide the admin's second.
	if at := slices.IndexFunc(names, func(name string) bool { return p.Root.Exists(path.Join(dir, name)) }); at >= 0 {
		name = names[at]
	}
	template := path.Join(dir, name)
	if dropIn := main.importedDropIn(); dropIn != "" {
		return p.asDropIn(dropIn, !p.Merges)
	} else if len(main.imports()) > 0 {
		return fmt.Errorf("%s has imports of its own; add a pattern such as %q to them", template, path.Join(dir, "conf.d/*.toml"))
	}
	text, err := read(p.Root, template)
	if text = strip(text); text == "" {
		text = newTemplate
	}
	dropIns := strings.TrimSuffix(template, ".tmpl") + ".d"
	// containerd takes the key in capitals too. In lower case it would be there twice, which is fatal, once an upgrade adds it to the base.
	p.texts[template] = editLines(text, func(lines []string) []string {
		return slices.Insert(lines, 0, fmt.Sprintf(`IMPORTS = [%s]%s{{ "\n" }}`, spellValue(dropIns+"/*.toml"), addedMark))
	})
	return errors.Join(err, p.asDropIn(path.Join(dropIns, dropInName), !p.Merges))
}

// compare turns the texts into edits, and takes back what is in any other file.
func (p *planner) compare() error {
	candidates := slices.Concat(p.Plan.Files, p.Earlier, []string{p.documents[0].importedDropIn()})
	if p.Way.Template != "" {
		candidates = append(candidates, path.Join(path.Dir(p.Main), p.Way.Template))
	} else if p.Way.GoTemplates == nil {
		candidates = append(candidates, p.last.path)
	}
	var seen []string
	for _, file := range candidates {
		resolved, err := p.Root.Resolve(file)
		if file == "" || slices.Contains(seen, resolved) {
			continue
		}
		seen = append(seen, resolved)
		edit := Edit{Path: resolved, Mode: 0o600}
		var readErr error
		if edit.Before, readErr = read(p.Root, file); errors.Join(err, readErr) != nil {
			return errors.Join(err, readErr)
		}
		if info, err := p.Root.Stat(file); err == nil {
			edit.Mode = uint32(info.Mode().Perm())
		}
		var planned bool
		if edit.After, planned = p.texts[file]; !planned && path.Base(file) != dropInName {
			if edit.After = strip(edit.Before); edit.After == newConfig || edit.After == newTemplate {
				edit.After = ""
			}
		}
		if edit.After != edit.Before && (!planned || !equivalent(edit.Before, edit.After)) {
			p.Edits, p.Unmasks = append(p.Edits, edit), p.Unmasks || strings.Contains(edit.Before, copyNote)
		}
	}
	return nil
}

// equivalent spares a restart to a file in which gpuwright's lines would only move.
func equivalent(before, after string) bool {
	wanted, err := decode(after)
	if err != nil { // a Go template
		return len(diff(before, after)) == 0
	}
	has, err := decode(before)
	return err == nil && slices.Equal(spell(has), spell(wanted))
}

// Diff shows the edits to an admin.
func (p *Plan) Diff() string {
	var lines []string
	for _, edit := range p.Edits {
		what := ""
		switch {
		case edit.After == "":
			what = " (removed)"
		case strings.Contains(edit.After, copyNote):
			what = " (with a copy of the other CRI settings)"
		case edit.Before == "":
			what = " (new)"
		}
		lines = append(append(lines, edit.Path+what), diff(edit.Before, edit.After)...)
	}
	return strings.Join(lines, "\n")
}

// TouchesCDI reports whether gpuwright has turned CDI on in a file that the plan edits.
func (p *Plan) TouchesCDI() bool {
	return slices.ContainsFunc(p.Edits, func(edit Edit) bool { return strings.Contains(edit.Before, "enable_cdi = true"+addedMark) })
}
