apiVersion: v2
name: gpuwright
description: Makes NVIDIA GPUs usable by pods, and keeps them so
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
