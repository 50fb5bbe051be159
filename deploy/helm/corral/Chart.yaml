apiVersion: v2
name: corral
description: A computer for your AI agent, with a meter and a budget
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
