//go:build e2e

// Package e2e tests the built product from outside, on labs that tests share. Run it with `make test-e2e`.
// Each test starts from whatever the last one left, so it begins with requireInstalled or requireAbsent.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const namespace = "gpuwright"

// suite is a lab, and the tests that run on it: those whose names start with its prefix and with no longer one.
type suite struct {
	name, prefix string
	nodes        []string
}

// The longest come first, so that none is left to run alone.
var suites = []suite{
	{"release", "TestRelease", []string{"steady:gpus=1xT4"}},
	{"core", "Test", []string{
		"v16:containerd=1.6,gpus=2xT4",
		"v17:containerd=1.7,gpus=2xH100,os=rhel9",
		"v2:containerd=2,gpus=2xA100",
		"big:containerd=2,gpus=8xA100",
		"cpu:gpus=0",
	}},
	{"distro", "TestDistro", distroNodes()},
	{"sharing", "TestSharing", sharingNodes},
	{"queue", "TestQueue", queueNodes},
	{"health", "TestHealth", healthNodes},
	{"doctor", "TestDoctor", []string{"juju:distro=charmed,gpus=2xA100", "plain:gpus=1xT4"}},
	{"driver", "TestDriver", []string{
		"f1:driver=none,gpus=1xT4,os=ubuntu22.04",
		"f2:driver=none,gpus=1xT4,os=ubuntu22.04,containerd=1.7",
		"f3:driver=none,gpus=1xT4,os=rocky9",
		"cpu:gpus=0",
	}},
	{"situations", "TestSituations", situationNodes},
	{"hosts", "TestHosts", hostsNodes},
	{"howto", "TestHowTo", howToNodes},
	{"handover", "TestHandover", handoverNodes},
	{"campaign", "TestCampaign", campaignNodes},
}

func (s suite) owns(test string) bool {
	return strings.HasPrefix(test, s.prefix) && !slices.ContainsFunc(suites, func(other suite) bool {
		return len(other.prefix) > len(s.prefix) && strings.HasPrefix(test, other.prefix)
	})
}

// size counts a lab of many nodes as two.
func (s suite) size() int64 { return min(int64(1+len(s.nodes)/8), 2) }

// runtimeNodes has one of the core suite's nodes with two GPUs for each containerd, and the method that it must get.
var runtimeNodes = map[string]v1alpha1.InjectionMethod{
	"v16": v1alpha1.InjectionMounts,
	"v17": v1alpha1.InjectionMounts,
	"v2":  v1alpha1.InjectionCDI,
}

var (
	cluster  client.WithWatch
	registry = os.Getenv("LAB_REGISTRY")
)

// TestMain starts the labs and runs this program again inside each one's network. Under `bin/lab run` it uses that lab.
func TestMain(m *testing.M) {
	flag.Parse()
	switch {
	case *nvidiaProgram != "":
		if err := runNVIDIAProgram(*nvidiaProgram); err != nil {
			log.Fatal(err)
		}
		return
	case flag.Lookup("test.list").Value.String() != "":
	case registry == "":
		if err := runSuites(); err != nil {
			log.Fatal(err)
		}
		return
	default:
		ctrllog.SetLogger(logr.Discard())
		var err error
		if cluster, err = client.NewWithWatch(config.GetConfigOrDie(), client.Options{}); errors.Join(err, v1alpha1.AddToScheme(scheme.Scheme)) != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

// plannedLab is a suite, and the flags that its tests get besides this program's own.
type plannedLab struct {
	suite
	flags []string
}

// planLabs has a lab for each suite, and for the campaign one for each seed.
func planLabs() (planned []plannedLab) {
	for _, s := range suites {
		if s.name != "campaign" {
			planned = append(planned, plannedLab{suite: s})
			continue
		}
		seeds := strings.Split(strings.Join(strings.Fields(*campaignSeeds), ","), ",")
		for _, seed := range slices.Compact(slices.Sorted(slices.Values(seeds))) {
			planned = append(planned, plannedLab{suite{"seed" + seed, s.prefix, s.nodes}, []string{"-seed", seed}})
		}
	}
	return planned
}

// runSuites runs a few side by side: tests mostly wait, but even an idle lab takes a good part of a core.
func runSuites() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pattern, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	listed, err := exec.CommandContext(ctx, self, "-test.list", "(?:)"+pattern).Output()
	if err != nil || len(listed) == 0 {
		return errors.Join(fmt.Errorf("no test matches %q", pattern), err)
	}

	tests := slices.DeleteFunc(strings.Fields(string(listed)), func(name string) bool {
		return strings.HasPrefix(name, "Benchmark") || testing.Short() && slices.Contains(longTests, name)
	})
	var labs sync.WaitGroup
	room := semaphore.NewWeighted(int64(runtime.NumCPU() + 2))
	planned := planLabs()
	failures := make([]error, len(planned))
	for i, s := range planned {
		own := slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return !s.owns(test) })
		if len(own) == 0 {
			continue
		}
		if err := room.Acquire(ctx, s.size()); err != nil {
			failures[i] = err
			break
		}
		labs.Go(func() {
			defer room.Release(s.size())
			out := newTranscript(s.name, os.Stdout)
			if err := s.run(ctx, self, "^("+strings.Join(own, "|")+")$/"+subtests, out); err != nil {
				failures[i] = errors.New(strings.Join(append([]string{err.Error()}, out.failures...), "\n  "))
			}
		})
	}
	labs.Wait()
	return errors.Join(failures...)
}

func (s plannedLab) run(ctx context.Context, self, pattern string, out io.Writer) (err error) {
	lab := func(ctx context.Context, args ...string) error {
		cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(self), "lab"), args...)
		// One name for each checkout lets a run clear away what a killed run left.
		cmd.Env = append(os.Environ(), fmt.Sprintf("LAB_NAME=%s-%08x", s.name, crc32.ChecksumIEEE([]byte(self))))
		cmd.Env = append(cmd.Env, "GOGC=400") // a fifth of an API server's CPU is otherwise its garbage collector's
		cmd.Stdout, cmd.Stderr = out, out
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("the %s suite's `lab %s`: %w", s.name, args[0], err)
		}
		return nil
	}
	if err := lab(ctx, "down"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab(context.Background(), "down")) }()
	if err := lab(ctx, slices.Concat([]string{"up", "--pod-security=baseline"}, strings.Fields(os.Getenv("E2E_LAB_FLAGS")), s.nodes)...); err != nil {
		return err
	}
	return lab(ctx, slices.Concat([]string{"run", "--", self}, os.Args[1:], s.flags, []string{"-test.run", pattern})...)
}
