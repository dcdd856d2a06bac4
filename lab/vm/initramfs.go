package vm

import (
	_ "embed" // for init.sh
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

//go:embed init.sh
var initScript []byte

// initramfs returns the guest's root as a file in memory, of which nothing stays if the lab is killed.
func (m Machine) initramfs(program Program) (*os.File, error) {
	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	file := os.NewFile(uintptr(fd), "initramfs")
	if err := m.writeRoot(file, program); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (m Machine) writeRoot(out io.Writer, program Program) error {
	archive := newCPIOWriter(out)
	for _, tree := range m.trees {
		if err := archive.tree(tree); err != nil {
			return err
		}
	}
	archive.file("/init", 0o755, initScript)
	archive.dir("/lab")
	archive.dir(guestBin)
	archive.file(program.guestPath(), 0o755, program.content)
	archive.file("/lab/command", 0o644, []byte("exec setsid "+program.command()+"\n"))
	return archive.close()
}
