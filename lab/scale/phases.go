package scale

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

func (b *bench) coldStart(ctx context.Context) error {
	if _, err := b.audit.next(); err != nil {
		return err
	}
	b.background(b.serve)
	began := time.Now()
	if err := b.startController(ctx); err != nil {
		return err
	}
	if err := b.awaitGPUNodes(ctx, b.Nodes, metav1.ConditionTrue); err != nil {
		return err
	}
	b.result.Seconds = time.Since(began).Seconds()
	// Events and the policy's status come later, and count too.
	made, err := b.untilSilent(ctx)
	used, usageErr := usageOf(b.controller)
	b.result.CPUSeconds, b.result.ReceivedMiB, b.result.Reads, b.result.Writes = used.cpuSeconds, used.receivedMiB, made.reads, made.writes
	return errors.Join(err, usageErr, b.checkLabels(ctx))
}

func (b *bench) checkLabels(ctx context.Context) error {
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(nodeKind)
	err := b.cluster.List(ctx, &nodes, client.MatchingLabels{"nvidia.com/gpu.count": fmt.Sprint(len(b.models.report.GPUs))})
	if err == nil && len(nodes.Items) != b.Nodes {
		return fmt.Errorf("%d of %d nodes are labeled", len(nodes.Items), b.Nodes)
	}
	return err
}

// observe lets a window pass, and returns its requests and the controller's usage at each second.
func (b *bench) observe(ctx context.Context) (made requests, samples []usage, err error) {
	seconds := time.NewTicker(time.Second)
	defer seconds.Stop()
	for end := time.Now().Add(b.Window); time.Now().Before(end); {
		used, err := usageOf(b.controller)
		if err != nil {
			return made, nil, err
		}
		samples = append(samples, used)
		select {
		case <-ctx.Done():
			return made, nil, ctx.Err()
		case <-seconds.C:
		}
	}
	made, err = b.requests()
	return made, samples, err
}

func (b *bench) rest(ctx context.Context) error {
	b.background(b.beat)
	made, samples, err := b.observe(ctx)
	if err != nil {
		return err
	}
	var sizes []float64
	for _, used := range samples {
		sizes = append(sizes, used.rssMiB)
	}
	slices.Sort(sizes)
	b.result.RSSMiB = sizes[len(sizes)/2]
	b.result.IdleRequests = float64(made.reads+made.writes) / b.Window.Minutes()
	b.result.IdleCPUSeconds = (samples[len(samples)-1].cpuSeconds - samples[0].cpuSeconds) / b.Window.Minutes()
	return nil
}

func (b *bench) join(ctx context.Context) error {
	b.background(b.welcome)
	if err := b.run(ctx, "add", joiningNode+":"+Hardware); err != nil {
		return err
	}
	if err := b.awaitGPUNodes(ctx, b.Nodes+1, metav1.ConditionTrue); err != nil {
		return err
	}
	made, err := b.untilSilent(ctx)
	b.result.JoinWrites = made.writes
	return err
}

// breakNode replaces the driver's libraries under its loaded module, as an unattended upgrade does.
func (b *bench) breakNode(ctx context.Context) error {
	if err := b.run(ctx, "gpu", joiningNode, "driver", "595.91.07", "--libraries-only"); err != nil {
		return err
	}
	if err := b.awaitGPUNodes(ctx, 1, metav1.ConditionFalse); err != nil {
		return err
	}
	// What it takes to tell of the fault is not part of the rate. A controller that never fell silent would not get past this.
	if _, err := b.untilSilent(ctx); err != nil {
		return err
	}
	made, _, err := b.observe(ctx)
	b.result.BrokenWrites = float64(made.writes) / b.Window.Minutes()
	return err
}

func (b *bench) status(ctx context.Context) error {
	began, cmd := time.Now(), b.Command(ctx, "run", "--", "gpuwright", "status")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || !bytes.Contains(output, []byte(joiningNode)) {
		return errors.Join(fmt.Errorf("it does not tell of the broken node:\n%s", output), err)
	}
	b.result.StatusSeconds, b.result.StatusLines = time.Since(began).Seconds(), bytes.Count(output, []byte("\n"))
	return nil
}

func (b *bench) restart(ctx context.Context) error {
	first, err := usageOf(b.controller)
	if err := errors.Join(err, b.stopController(ctx), b.startController(ctx)); err != nil {
		return err
	}
	if err := b.awaitRepair(ctx); err != nil {
		return err
	}
	made, err := b.untilSilent(ctx)
	second, usageErr := usageOf(b.controller)
	b.result.RestartWrites, b.result.PeakMiB = made.writes-1, max(first.peakMiB, second.peakMiB)
	return errors.Join(err, usageErr)
}

// awaitRepair spoils the policy's status, and waits for the one write that mends it, which shows that the controller has read the cluster.
func (b *bench) awaitRepair(ctx context.Context) error {
	key := client.ObjectKey{Name: policyName}
	if err := b.patchStatus(ctx, policyKind, key, v1alpha1.GPUPolicyStatus{MatchedNodes: -1}); err != nil {
		return err
	}
	return wait.Until(ctx, patience, func(ctx context.Context) error {
		if _, err := usageOf(b.controller); err != nil {
			return wait.Abort(err)
		}
		var policy v1alpha1.GPUPolicy
		if err := b.cluster.Get(ctx, key, &policy); err != nil || policy.Status.MatchedNodes < 0 {
			return errors.Join(errors.New("the controller is not at work"), err)
		}
		return nil
	})
}
