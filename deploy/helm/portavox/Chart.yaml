apiVersion: v2
name: portavox
description: Speech to text on pools of AMD, NVIDIA, Intel and CPU machines, behind one gateway
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
