apiVersion: v2
name: gpuslice
description: Splits a GPU's memory between pods, with CUDA virtual memory management
type: application
version: 0.1.0
appVersion: "0.1.0"
# From 1.29 on, the kubelet passes a device plugin's CDI names to the container runtime.
kubeVersion: ">=1.29.0-0"
keywords: [gpu, cuda, device-plugin]
