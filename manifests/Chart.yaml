apiVersion: v2
name: gpusched
description: A secondary Kubernetes scheduler for GPUs and other dynamically allocated devices
type: application
version: 0.1.0
appVersion: v0.1.0
