apiVersion: nodesmith.dev/v1alpha1
kind: MachineConfig
metadata: {name: 10-corp}
spec:
  pools: ["*"]
  trust:
    system: [corp]
    registries: {"registry.corp.example:5000": corp}
  mirrors: {docker.io: ["https://registry.corp.example:5000"]}
  searchDomains: [corp.example]
  talosPatches:
    - |
      machine:
        kernel:
          modules:
            - name: nvme_tcp
---
apiVersion: nodesmith.dev/v1alpha1
kind: NodePool
metadata: {name: md0}
spec:
  talos:
    cluster: demo
    kubernetesVersion: v1.34.3
    autoscale: {min: 1, max: 10}
    osImage:
      builtin: {image: base.talos-1.12}
    machine: {cpu: 2, memory: 4Gi, disk: 20Gi, kubelet: {}}
    join:
      generate: {}
