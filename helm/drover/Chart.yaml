apiVersion: v2
name: drover
description: A job scheduler for work that can hang
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [jobs, scheduler, grpc]
