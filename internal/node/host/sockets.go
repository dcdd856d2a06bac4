package host

import (
	"context"
	"fmt"
	"net"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const dialTimeout = time.Second

// Socket is a Unix socket in the host's network namespace.
type Socket struct {
	Inode string
	// Path is where it was bound, if anywhere. The file may have been renamed or removed since.
	Path      string
	Listening bool
}

// Sockets lists the host's Unix sockets, or none if they cannot be read.
func (r Root) Sockets() (sockets []Socket) {
	const acceptsConnections = "00010000"
	// /proc/net would be our own namespace's.
	for line := range strings.Lines(r.Value("/proc/1/net/unix")) {
		if fields := strings.Fields(line); len(fields) >= 7 {
			sockets = append(sockets, Socket{Inode: fields[6], Path: strings.Join(fields[7:], " "), Listening: fields[3] == acceptsConnections})
		}
	}
	return sockets
}

// Listener returns the process that listens on a socket, which is 0 if we cannot see it. It sends nothing.
func (r Root) Listener(ctx context.Context, socket string) (pid int, err error) {
	address, err := r.Path(socket)
	if err != nil {
		return 0, err
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "unix", address)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	err = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid, err
}

// Peers returns the paths of the Unix sockets that a process is connected to. It needs root and Linux 5.6,
// and returns nothing otherwise.
func (r Root) Peers(pid int) (peers []string) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(process) }()
	clients := map[string]bool{}
	for _, socket := range r.Sockets() {
		clients[fmt.Sprintf("socket:[%s]", socket.Inode)] = socket.Path == ""
	}
	dir, _ := r.Path(fmt.Sprintf("/proc/%d/fd", pid))
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		target, _ := os.Readlink(path.Join(dir, entry.Name()))
		number, err := strconv.Atoi(entry.Name())
		if err != nil || !clients[target] {
			continue
		}
		// A second descriptor for the same socket: closing it leaves the process's own as it was.
		copied, err := unix.PidfdGetfd(process, number, 0)
		if err != nil {
			continue
		}
		peer, _ := unix.Getpeername(copied)
		_ = unix.Close(copied)
		if named, ok := peer.(*unix.SockaddrUnix); ok && path.IsAbs(named.Name) {
			peers = append(peers, named.Name)
		}
	}
	return peers
}

// Command returns a process's arguments, which may hold secrets.
func (r Root) Command(pid int) []string {
	return strings.Split(r.Value(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00")
}
