# A private CA (its key was thrown away) and two layers. The later layer wins.
apiVersion: nodesmith.dev/v1alpha1
kind: TrustBundle
metadata: {name: corp}
spec:
  sources:
    - file: corp-ca.pem
---
apiVersion: nodesmith.dev/v1alpha1
kind: MachineConfig
metadata: {name: 10-corp}
spec:
  pools: ["*"]
  trust:
    system: [corp]
    registries: {"registry.corp.example:5000": corp}
  mirrors: {docker.io: ["https://registry.corp.example:5000"]}
  nameservers: [192.0.2.53]
  searchDomains: [corp.example]
  timeServers: [ntp.corp.example]
  sysctls: {vm.max_map_count: "65530"}
---
apiVersion: nodesmith.dev/v1alpha1
kind: MachineConfig
metadata: {name: 20-workers}
spec:
  pools: [workers]
  sysctls: {vm.max_map_count: "262144"}
  files:
    - {path: /etc/motd, content: "Managed by nodesmith.\n"}
