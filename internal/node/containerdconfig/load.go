package containerdconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

const maxFileSize = 1 << 20

// document is one of containerd's files, without gpuwright's edits.
type document struct {
	path, text string
	tree       tree
}

// read returns nothing for a file that is not there.
func read(root host.Root, file string) (string, error) {
	info, err := root.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileSize) {
		return "", fmt.Errorf("%s is not a plain file of at most 1 MiB", file)
	}
	content, err := root.ReadFile(file)
	return string(content), err
}

// load reads a file and all that it imports, in containerd's order, but for gpuwright's drop-in.
func load(root host.Root, main string) (documents []document, err error) {
	for pending := []string{main}; len(pending) > 0; pending = pending[1:] {
		file := pending[0]
		if path.Base(file) == dropInName || slices.ContainsFunc(documents, func(d document) bool { return d.path == file }) {
			continue
		}
		d := document{path: file}
		if d.text, err = read(root, file); err != nil {
			return nil, err
		}
		d.text = strip(d.text)
		if d.tree, err = decode(d.text); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		documents = append(documents, d)
		for _, pattern := range d.imports() {
			pending = append(pending, expand(root, pattern)...)
		}
	}
	return documents, nil
}

func (d *document) imports() (patterns []string) {
	listed, _ := d.tree["imports"].([]any)
	for _, item := range listed {
		if pattern, _ := item.(string); path.IsAbs(pattern) {
			patterns = append(patterns, path.Clean(pattern))
		} else {
			patterns = append(patterns, path.Join(path.Dir(d.path), pattern))
		}
	}
	return patterns
}

func expand(root host.Root, pattern string) (files []string) {
	if !strings.Contains(pattern, "*") {
		return []string{pattern}
	}
	for _, dir := range expand(root, path.Dir(pattern)) {
		entries, _ := root.ReadDir(dir)
		for _, entry := range entries {
			if matched, _ := path.Match(path.Base(pattern), entry.Name()); matched {
				files = append(files, path.Join(dir, entry.Name()))
			}
		}
	}
	return files
}

// importedDropIn returns where a drop-in of ours would be read from, or nothing.
func (d *document) importedDropIn() string {
	for _, pattern := range slices.Backward(d.imports()) {
		file := path.Join(path.Dir(pattern), dropInName)
		if matched, _ := path.Match(pattern, file); matched && !strings.Contains(file, "*") {
			return file
		}
	}
	return ""
}

// version is the configuration's, which is 1 where a file that has settings names none.
func (d *document) version(otherwise int64) int64 {
	if version, named := d.tree["version"].(int64); named {
		return max(version, 1)
	}
	return otherwise
}

// criTable is where a version of the configuration keeps the handlers and the switch for CDI.
func criTable(version int64) []string {
	switch version {
	case 1:
		return []string{"plugins", "cri"}
	case 2:
		return []string{"plugins", "io.containerd.grpc.v1.cri"}
	}
	return []string{"plugins", "io.containerd.cri.v1.runtime"}
}

// effective returns the CRI table that the files add up to, and the last file that has a part in it.
// containerd 1 takes that one's table alone.
func effective(documents []document, version int64, merges bool) (table tree, last *document) {
	table, last = tree{}, &documents[0]
	for i := range documents {
		own, has := lookup(documents[i].tree, criTable(documents[i].version(version))...).(tree)
		if !has {
			continue
		}
		if last = &documents[i]; !merges {
			table = own
			continue
		}
		for _, s := range flatten(nil, own) {
			put(table, s)
		}
	}
	return table, last
}
