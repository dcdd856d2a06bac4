package host

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// LogRecord is one message of the kernel's.
type LogRecord struct {
	// Sequence grows within a boot.
	Sequence uint64
	// Age is how long ago it was logged.
	Age  time.Duration
	Text string
}

// KernelLog reads /dev/kmsg, from the oldest record that the kernel still has.
type KernelLog struct {
	fd int
	// unread is the start of a record whose end has yet to be read.
	unread []byte
}

// OpenKernelLog keeps the device open for the life of the process.
func (r Root) OpenKernelLog() (*KernelLog, error) {
	// os.File would wait for the next record.
	fd, err := inRoot(r, "/dev/kmsg", func(path string) (int, error) {
		return unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	})
	return &KernelLog{fd: fd}, err
}

// Read returns the records that have come since the last call and contain one of these texts.
func (l *KernelLog) Read(wanted ...string) (records []LogRecord) {
	var buffer [8192]byte // the kernel refuses a read that is too small for a record
	for {
		count, err := unix.Read(l.fd, buffer[:])
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR) { // the first says that unread records have been overwritten
			continue
		} else if count <= 0 {
			return records
		}
		l.unread = append(l.unread, buffer[:count]...)
		for line, rest, whole := bytes.Cut(l.unread, []byte("\n")); whole; line, rest, whole = bytes.Cut(rest, []byte("\n")) {
			if slices.ContainsFunc(wanted, func(text string) bool { return bytes.Contains(line, []byte(text)) }) {
				records = appendRecord(records, string(line))
			}
			l.unread = rest
		}
	}
}

// appendRecord leaves out what a program has written to the device, which the kernel gives another facility than its own.
func appendRecord(records []LogRecord, line string) []LogRecord {
	const levels = 8
	var record LogRecord
	var priority, microseconds int64
	var now unix.Timespec
	header, text, _ := strings.Cut(line, ";")
	if _, err := fmt.Sscanf(header, "%d,%d,%d,", &priority, &record.Sequence, &microseconds); err != nil || priority >= levels {
		return records
	}
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // which cannot fail
	record.Age, record.Text = max(time.Duration(now.Nano())-time.Duration(microseconds)*time.Microsecond, 0), text
	return append(records, record)
}
