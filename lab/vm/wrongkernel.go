package vm

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"strings"
)

// symbolVersionSize is the size of the kernel's struct modversion_info: a checksum, then the symbol's name.
const symbolVersionSize = 64

// forAnotherKernel returns a copy of a module that looks as if it was built against other headers.
// The vermagic alone would not do: the kernel ignores the release in it when a module has symbol versions.
func forAnotherKernel(module []byte, release string) ([]byte, error) {
	module = bytes.Clone(module)
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	info, versions := file.Section(".modinfo"), file.Section("__versions")
	if info == nil || versions == nil {
		return nil, errors.New("the module lacks .modinfo or __versions")
	}

	_, vermagic, found := bytes.Cut(module[info.Offset:][:info.Size], []byte("vermagic="))
	if !found || !bytes.HasPrefix(vermagic, []byte(release+" ")) {
		return nil, fmt.Errorf("the module's vermagic does not name %s", release)
	}
	// Of the same length, so that nothing in the file moves.
	copy(vermagic, strings.Replace(release, "6.", "5.", 1))

	for offset := uint64(0); offset < versions.Size; offset += symbolVersionSize {
		module[versions.Offset+offset] ^= 0xff
	}
	return module, nil
}
