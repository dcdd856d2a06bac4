package cache

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpuwright/gpuwright/lab/internal/progress"
)

func newCache(t *testing.T) Cache { return Cache{Dir: t.TempDir(), Log: progress.New(io.Discard)} }

func TestEntryIsBuiltOnceForItsInputs(t *testing.T) {
	c := newCache(t)
	var builds atomic.Int32
	get := func(version string) {
		dir, err := c.Get(t.Context(), Entry{Name: "tool", Inputs: []string{version}, Build: func(_ context.Context, job *Job) error {
			builds.Add(1)
			return os.WriteFile(filepath.Join(job.Out, "version"), []byte(version), 0o644)
		}})
		got, readErr := os.ReadFile(filepath.Join(dir, "version"))
		if err := errors.Join(err, readErr); err != nil || string(got) != version {
			t.Errorf("version %s: got %q, %v", version, got, err)
		}
	}
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { get("1") })
		group.Go(func() { get("2") })
	}
	group.Wait()
	if got := builds.Load(); got != 2 {
		t.Errorf("got %d builds, want one for each version", got)
	}
}

func TestFailedBuildShowsItsLogAndLeavesNothing(t *testing.T) {
	c := newCache(t)
	script := func(text string) Entry {
		return Entry{Name: "tool", Build: func(ctx context.Context, job *Job) error {
			return job.Command(ctx, "sh", "-c", text, "sh", job.Out).Run()
		}}
	}
	_, err := c.Get(t.Context(), script(`touch "$1/half"; echo mirror is away >&2; exit 1`))
	if err == nil || !strings.Contains(err.Error(), "mirror is away") {
		t.Fatalf("got error %v, want the end of the log", err)
	}
	dir, err := c.Get(t.Context(), script(`touch "$1/whole"`))
	if err != nil {
		t.Fatal(err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "whole" {
		t.Errorf("the entry holds %v (%v), want only the second build's file", entries, err)
	}
}
