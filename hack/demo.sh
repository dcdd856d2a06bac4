#!/bin/sh
# Starts a lab, installs gpuwright and runs a GPU pod. `make demo` builds first, and runs this as root.
set -eu
lab=bin/lab

step() { printf '\n== %s\n' "$*"; }

if $lab run -- true 2>/dev/null; then
	step "Using the lab that is already up"
else
	step "Starting a cluster with simulated GPUs"
	$lab up gpu-a:gpus=2xA100 gpu-b:gpus=1xT4,containerd=1.7 cpu:gpus=0
fi
registry=$($lab run -- printenv LAB_REGISTRY)

step "gpuwright install --registry $registry"
$lab run -- gpuwright install --registry "$registry" >/dev/null

step "Running examples/gpu-pod.yaml, which asks for one GPU"
$lab run -- kubectl delete pod gpu-pod --ignore-not-found
sed "s|image: .*|image: $registry/workload:latest|" examples/gpu-pod.yaml | $lab run -- kubectl apply -f -
$lab run -- kubectl wait pod/gpu-pod --for=jsonpath='{.status.phase}'=Succeeded --timeout=3m
$lab run -- kubectl logs gpu-pod

step "gpuwright status"
$lab run -- gpuwright status

[ -z "${SUDO_USER:-}" ] || lab="sudo -E env \"PATH=\$PATH\" $lab"
cat <<TEXT

The cluster is still up. To go on:
  $lab run -- kubectl get gpunodes
  $lab run -- gpuwright test
  $lab exec gpu-a -- gpuwright inspect
To stop it:
  make demo-down
TEXT
