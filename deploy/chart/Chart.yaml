# Made by `nodesmith manifests --chart`. Change src/nodesmith/install, not this file.
apiVersion: v2
name: nodesmith
description: Make disk images, machine config and CA trust really reach nodes.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
