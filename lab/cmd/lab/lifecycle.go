package main

import (
	"context"
	"errors"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/lab/internal/cluster"
	"github.com/gpuwright/gpuwright/lab/internal/guest"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

const nodeKeysHelp = `A node is NAME[:key=value,...], with these keys (the first value is the default):
  distro           kubeadm, k3s, rke2, microk8s, k0s, kind, charmed, canonical, talos, okd, docker, gke, bottlerocket, custom
  containerd       the distribution's, 2, 1.7, 1.6
  cgroup-driver    systemd, cgroupfs
  default-runtime  runc, nvidia
  oci-runtime      runc, crun-1.21, crun-1.27
  gpus             2xA100, 8xH100, 1xT4, 1xA30+2xL4, 0, ...
  passed           all, or how many of them a kind node is given
  platform-plugin  false, true: a gke pool that leaves its GPUs to Google's plugin
  driver           host, none
  os               the distribution's, ubuntu24.04, ubuntu22.04, debian12, rhel9, rocky9, scos, cos, talos, bottlerocket`

func upCommand() *cobra.Command {
	var settings spec.Cluster
	var podSecurity string
	cmd := &cobra.Command{
		Use:     "up NODE[:key=value,...]...",
		Short:   "Start a lab and wait until its nodes are Ready",
		Long:    "Start a lab and wait until its nodes are Ready.\n\n" + nodeKeysHelp,
		Example: "  lab up n1 n2:containerd=1.7,gpus=1xT4 n3:gpus=0",
		Args:    usage(cobra.MinimumNArgs(1)),
		PreRun:  useStandardUmask,
	}
	kubernetes := kubernetesFlag(cmd)
	cmd.Flags().BoolVar(&settings.AllowPrivileged, "allow-privileged", true, "let the API server accept privileged pods")
	cmd.Flags().BoolVar(&settings.MutatingPolicies, "mutating-policies", false, "turn on mutating admission policies in Kubernetes 1.34; later releases have them")
	cmd.Flags().StringVar(&podSecurity, "pod-security", "privileged", "level enforced in unlabeled namespaces: privileged, baseline or restricted")
	cmd.RunE = withLab(func(ctx context.Context, lab cluster.Lab, args []string) error {
		nodes, err := spec.ParseNodes(args)
		if err != nil {
			return err
		}
		if settings.Kubernetes, err = kubernetes(); err != nil {
			return err
		}
		if settings.PodSecurity, err = spec.ParsePodSecurity(podSecurity); err != nil {
			return err
		}
		return lab.Up(ctx, settings, nodes)
	})
	return cmd
}

func fetchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "fetch",
		Short:   "Download and build what a lab needs, and start nothing",
		Example: "  lab fetch --kubernetes=1.37",
		Args:    usage(cobra.NoArgs),
		PreRun:  useStandardUmask,
	}
	kubernetes := kubernetesFlag(cmd)
	cmd.RunE = withLab(func(ctx context.Context, lab cluster.Lab, _ []string) error {
		release, err := kubernetes()
		if err != nil {
			return err
		}
		_, err = lab.Fetch(ctx, release)
		return err
	})
	return cmd
}

func addCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "add NODE[:key=value,...]...",
		Short:   "Add nodes and wait until they are Ready",
		Long:    "Add nodes and wait until they are Ready.\n\n" + nodeKeysHelp,
		Example: "  lab add n4:gpus=8xH100",
		Args:    usage(cobra.MinimumNArgs(1)),
		PreRun:  useStandardUmask,
		RunE: withLab(func(ctx context.Context, lab cluster.Lab, args []string) error {
			nodes, err := spec.ParseNodes(args)
			if err != nil {
				return err
			}
			return lab.Add(ctx, nodes)
		}),
	}
}

func removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NODE...",
		Short:   "Remove nodes, with their Node objects, pods and disks",
		Example: "  lab remove n2 n3",
		Args:    usage(cobra.MinimumNArgs(1)),
		RunE:    withLab(func(ctx context.Context, lab cluster.Lab, args []string) error { return lab.Remove(ctx, args) }),
	}
}

func apiServerCommand() *cobra.Command {
	var allowPrivileged bool
	cmd := &cobra.Command{
		Use:     "apiserver --allow-privileged=true|false",
		Short:   "Restart the API server with another flag and wait until it serves",
		Example: "  lab apiserver --allow-privileged=false",
		Args: usage(cobra.MatchAll(cobra.NoArgs, func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("allow-privileged") {
				return errors.New("nothing to change")
			}
			return nil
		})),
		PreRun: useStandardUmask,
		RunE: withLab(func(ctx context.Context, lab cluster.Lab, _ []string) error {
			return lab.AllowPrivileged(ctx, allowPrivileged)
		}),
	}
	cmd.Flags().BoolVar(&allowPrivileged, "allow-privileged", true, "let the API server accept privileged pods")
	return cmd
}

func rebootCommand() *cobra.Command {
	var hard bool
	cmd := &cobra.Command{
		Use:     "reboot NODE",
		Short:   "Reboot a node, or switch it on, and wait until it is Ready",
		Example: "  lab reboot n1 --hard",
		Args:    usage(cobra.ExactArgs(1)),
		PreRun:  useStandardUmask,
		RunE: withLab(func(ctx context.Context, lab cluster.Lab, args []string) error {
			return lab.Reboot(ctx, args[0], hard)
		}),
	}
	cmd.Flags().BoolVar(&hard, "hard", false, "cut the power instead of shutting down")
	return cmd
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "down",
		Short:   "Remove the lab and all that it left, but keep the cache",
		Example: "  LAB_NAME=other lab down",
		Args:    usage(cobra.NoArgs),
		RunE:    withLab(func(ctx context.Context, lab cluster.Lab, _ []string) error { return lab.Down(ctx) }),
	}
}

// kubernetesFlag adds the flag and returns a function that resolves it.
func kubernetesFlag(cmd *cobra.Command) func() (spec.Kubernetes, error) {
	version := cmd.Flags().String("kubernetes", "", "1.30 to 1.34 from conda-forge, or 1.37 built with Go (default 1.34 if micromamba is on PATH, else 1.37)")
	return func() (spec.Kubernetes, error) {
		prepared, err := guest.Load()
		switch {
		case err != nil:
			return spec.Kubernetes{}, err
		case prepared != nil && *version != "":
			return spec.Kubernetes{}, errors.New("this virtual machine has one Kubernetes release: give --kubernetes to `lab vm-host`")
		case prepared != nil:
			return prepared.Kubernetes, nil
		}
		_, err = exec.LookPath("micromamba")
		return spec.ParseKubernetes(*version, err == nil)
	}
}

// useStandardUmask keeps a strict umask of the caller from making files that pods without root cannot read.
func useStandardUmask(*cobra.Command, []string) { syscall.Umask(0o022) }
