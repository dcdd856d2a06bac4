package host

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxAttribute is Linux's limit on a value, and on the list of names.
const maxAttribute = 64 << 10

// inherit gives a file the owner, the SELinux label and the ACL of the one at a path, if there is one.
func inherit(heir *os.File, path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	buffer := make([]byte, maxAttribute)
	if size, err := unix.Listxattr(path, buffer); err == nil {
		for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
			// The others describe the old content, as IMA's do.
			if name != "security.selinux" && !strings.HasPrefix(name, "system.") && !strings.HasPrefix(name, "user.") {
				continue
			}
			if size, err := unix.Getxattr(path, name, buffer); err == nil {
				_ = unix.Fsetxattr(int(heir.Fd()), name, buffer[:size], 0) // some file systems have one label for all
			}
		}
	}
	return heir.Chown(int(stat.Uid), int(stat.Gid))
}
