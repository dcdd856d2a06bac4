// Package cache keeps what is slow to fetch or build, for all labs of a user.
//
// An entry is a directory that appears whole or not at all and never changes afterwards,
// so running labs can use it and an interrupted build is simply done again.
package cache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/progress"
)

const heartbeat = 30 * time.Second

// Cache is a directory of entries.
type Cache struct {
	Dir string
	Log *progress.Log
}

// Entry says how to make one directory of the cache.
type Entry struct {
	Name string
	// Task describes the build to the user, as in "building containerd".
	Task string
	// Inputs holds all that decides the result. Other inputs make another entry.
	Inputs []string
	Build  func(context.Context, *Job) error
}

// Job is a build in progress.
type Job struct {
	// Out becomes the entry.
	Out string
	// Scratch is removed when the build ends.
	Scratch string

	log, lock *os.File
}

// Command prepares a program that runs in Scratch and writes to the build's log.
func (j *Job) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = j.Scratch
	cmd.Stdout, cmd.Stderr = j.log, j.log
	// Should the lab be killed, its children keep the next build out until they have ended.
	cmd.ExtraFiles = []*os.File{j.lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// Get returns the directory of an entry, building it first if it is missing.
func (c Cache) Get(ctx context.Context, entry Entry) (string, error) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", entry.Inputs))
	dir := filepath.Join(c.Dir, fmt.Sprintf("%s-%x", entry.Name, sum[:5]))
	if exists(dir) {
		return dir, nil
	}
	lock, err := files.Lock(ctx, dir+".lock", func() { c.Log.Printf("waiting for another lab that is %s", entry.Task) })
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if exists(dir) {
		return dir, nil
	}

	c.Log.Printf("%s", entry.Task)
	defer c.reportWhileBusy(entry.Task)()
	if err := build(ctx, entry, dir, lock); err != nil {
		if ctx.Err() != nil {
			return "", context.Cause(ctx)
		}
		return "", fmt.Errorf("%s: %w%s", entry.Task, err, files.Tail(dir+".log"))
	}
	c.Log.Printf("%s is in the cache", entry.Name)
	return dir, nil
}

func build(ctx context.Context, entry Entry, dir string, lock *os.File) (err error) {
	work := dir + ".partial"
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	log, err := os.Create(dir + ".log")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close(), os.RemoveAll(work)) }()

	job := &Job{Out: filepath.Join(work, "out"), Scratch: filepath.Join(work, "scratch"), log: log, lock: lock}
	if err := errors.Join(os.MkdirAll(job.Out, 0o755), os.MkdirAll(job.Scratch, 0o755)); err != nil {
		return err
	}
	if err := entry.Build(ctx, job); err != nil {
		return err
	}
	return os.Rename(job.Out, dir)
}

func (c Cache) reportWhileBusy(task string) (stop func()) {
	done := make(chan struct{})
	go func() {
		ticker := time.NewTicker(heartbeat)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.Log.Printf("still %s", task)
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
