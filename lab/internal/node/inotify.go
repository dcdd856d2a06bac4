package node

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel gives each user 128 inotify instances by default, and a node needs about 20. The nodes' root is the host's,
// so six of them would leave none for the seventh or for the host's own services, and the limit is not the lab's to raise.
// The supervisor therefore makes each of a node's instances itself, as a user that no account has.
const (
	// ampleInotifyInstances is the least that lets the largest labs of the tests share root's.
	ampleInotifyInstances = 1024
	firstInotifyUser      = 2_000_000_000
	inotifyUsers          = 64
	// sysInotifyInit is the older call on x86-64, which takes no flags.
	sysInotifyInit = 253
)

func inotifyIsScarce() bool {
	content, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_instances")
	limit, err := strconv.Atoi(strings.TrimSpace(string(content)))
	return err == nil && limit < ampleInotifyInstances
}

// supplyInotify answers the inotify_init and inotify_init1 calls of this thread and of all that it starts, for as long as this process lives.
func supplyInotify() error {
	const numberOffset, archOffset = 0, 4 // in struct seccomp_data
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: archOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.AUDIT_ARCH_X86_64, Jf: 4},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: numberOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: sysInotifyInit, Jt: 1},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_INOTIFY_INIT1, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("give the node inotify instances of its own (raise fs.inotify.max_user_instances to %d instead): %w", ampleInotifyInstances, errno)
	}
	go func() {
		runtime.LockOSThread() // for good, since its user changes
		for {
			if err := answerInotify(listener); err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) { // ENOENT: the caller has gone
				log.Fatalf("supply inotify instances: %v", err)
			}
		}
	}()
	return nil
}

// These are the kernel's seccomp_notif, seccomp_notif_addfd and seccomp_notif_resp.
type (
	seccompCall struct {
		id     uint64
		_      [8]byte
		number int32
		_      [12]byte
		args   [6]uint64
	}
	seccompDescriptor struct {
		id                         uint64
		flags, source, _, fileFlag uint32
	}
	seccompReply struct {
		id, _    uint64
		_, flags uint32
	}
)

func answerInotify(listener uintptr) error {
	var call seccompCall
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &call); err != nil {
		return err
	}
	flags := int(call.args[0])
	if call.number == sysInotifyInit {
		flags = 0
	}
	if instance, err := newInotifyInstance(flags | unix.IN_CLOEXEC); err == nil {
		defer func() { _ = unix.Close(instance) }()
		answer := seccompDescriptor{id: call.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(instance), fileFlag: uint32(flags & unix.IN_CLOEXEC)}
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &answer) == nil {
			return nil
		}
	}
	// The call itself gives the right error, or one of root's instances.
	return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &seccompReply{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// newInotifyInstance takes one from the first user that has any left.
func newInotifyInstance(flags int) (instance int, err error) {
	// unix.Setresuid would change every thread's user.
	become := func(user uintptr) { _, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, 0, user, 0) }
	defer become(0)
	for user := range uintptr(inotifyUsers) {
		become(0)
		become(firstInotifyUser + user)
		if instance, err = unix.InotifyInit1(flags); !errors.Is(err, unix.EMFILE) {
			break
		}
	}
	return instance, err
}

func ioctl[T any](descriptor, request uintptr, argument *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, descriptor, request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}
