package vm

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// cpioWriter writes the "newc" archive that the kernel unpacks as its root. All in it belongs to root.
// A failure to write is kept for close to report.
type cpioWriter struct{ out *bufio.Writer }

func newCPIOWriter(out io.Writer) cpioWriter { return cpioWriter{bufio.NewWriter(out)} }

func (w cpioWriter) dir(name string) { w.entry(name, unix.S_IFDIR|0o755, nil) }

func (w cpioWriter) file(name string, perm uint32, content []byte) {
	w.entry(name, unix.S_IFREG|perm, content)
}

// tree adds all that is under root, with modes that do not depend on the umask it was made under.
func (w cpioWriter) tree(root string) error {
	fsys := os.DirFS(root)
	return fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		switch {
		case info.IsDir():
			w.dir(name)
			return nil
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := fs.ReadLink(fsys, name)
			w.entry(name, unix.S_IFLNK|0o777, []byte(target))
			return err
		}
		perm := uint32(0o644)
		if info.Mode()&0o100 != 0 {
			perm = 0o755
		}
		content, err := fs.ReadFile(fsys, name)
		w.file(name, perm, content)
		return err
	})
}

func (w cpioWriter) close() error {
	w.entry("TRAILER!!!", 0, nil)
	return w.out.Flush()
}

func (w cpioWriter) entry(name string, mode uint32, content []byte) {
	name = strings.TrimPrefix(name, "/") + "\x00"
	header := []byte("070701")
	// Inode, mode, user, group, links, time, size, two pairs of device numbers, size of the name, checksum.
	for _, field := range []int{0, int(mode), 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name), 0} {
		header = fmt.Appendf(header, "%08x", field)
	}
	for _, part := range [][]byte{append(header, name...), content} {
		_, _ = w.out.Write(part)
		_, _ = w.out.Write(make([]byte, -len(part)&3))
	}
}
