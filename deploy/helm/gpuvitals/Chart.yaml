apiVersion: v2
name: gpuvitals
description: GPU self-tests inside your jobs' images, and a collector that names the upgrade behind a regression
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
