# Fields that the recorder's runs cannot leave behind: they need a server, a machine or bad luck.
# Each value is valid, but an object as a whole need not describe anything that could happen.
objects:
  - kind: TrustBundle
    metadata: {name: corp, deletionTimestamp: &time "2026-01-01T00:00:00Z"}
    spec: {sources: [{configMap: {name: corp, key: ca.crt}}, {file: corp-ca.pem}]}
    status:
      warnings: &warnings [a warning]
      cause: &cause
        {reason: UnknownAuthority, seen: s, subject: Disk/default/db, server: "images.example:443", ofSetup: true}
  - kind: ImageCatalog
    metadata: {name: base}
    spec:
      storageClass: fast
      stallTimeout: 5m
      onChange: Replace
      images:
        - {name: disk, registry: &disk "registry.example/disks/os:1", arch: arm64}
        - {name: summed, url: &url "https://images.example/os.raw", checksumURL: &sums "https://images.example/SUMS"}
        - {name: pinned, url: *url, credentials: {secret: login}, dataVolumeName: pinned,
           checksum: &sum "sha256:abababababababababababababababababababababababababababababababab"}
        - name: known
          talos: {version: v1.13.6, schematicID: &id cdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcd}
        - name: custom
          talos:
            version: v1.13.6
            arch: arm64
            platform: nocloud
            schematic:
              owner: corp
              overlay: {image: siderolabs/sbc-raspberrypi, name: rpi_generic, options: {a: b}}
              customization:
                embeddedMachineConfiguration: "machine: {}"
                extraKernelArgs: [console=ttyS0]
                meta: [{key: 12, value: a}]
                systemExtensions: {officialExtensions: [siderolabs/iscsi-tools]}
                bootloader: grub
                secureboot: {enrollKeys: force, includeWellKnownCertificates: true}
                diskImage: {sectorSize: 4096}
  - kind: GoldenImage
    metadata: {name: base.disk}
    spec: {registry: *disk, arch: arm64, credentials: {secret: login}, storageClass: fast}
    status:
      outdated: true
      resolved: &resolved
        {question: "0123456789", digest: *sum, arch: arm64, manifest: *sum, layer: *sum, needsToken: true}
      transfer:
        id: "0123456789"
        stage: Importing
        furthest: 45.0
        lastProgressTime: *time
        failures: 2
        overcome: 1
        failure: {reason: UnknownAuthority, message: m, seen: s, fix: f, server: "images.example:443", transient: true}
  - kind: GoldenImage
    metadata: {name: base.summed}
    spec: {url: *url, checksumURL: *sums}
  - kind: GoldenImage
    metadata: {name: base.pinned}
    spec: {url: *url, checksum: *sum, dataVolumeName: pinned}
  - kind: Disk
    metadata: {name: db}
    spec: {image: base.disk, storageClass: fast, accessModes: [ReadWriteMany], stallTimeout: 5m, deletionPolicy: Delete}
  - kind: MachineConfig
    metadata: {name: hosts}
    spec:
      poolSelector: {matchExpressions: [{key: site, operator: In, values: [a]}]}
      namespaces: [tenant-*]
      hostSelector: {matchLabels: {gpu: "true"}}
      staticPodDelivery: Directory
      nodename: {source: FQDN, override: cp-1}
      controlPlane:
        kubernetesVersion: v1.34.3
        imageRepository: registry.example/k8s
        pkiDirectory: /srv/pki
        kubeconfigDirectory: /srv/kubeconfigs
        port: 8443
        serviceSubnet: 10.100.0.0/16
        podSubnet: 10.244.0.0/16
        dnsDomain: corp.local
        readyDeadline: 3m
        apiServer:
          image: registry.example/apiserver:1
          extraArgs: {v: "2"}
          extraVolumes: [{path: /var/log/audit, writable: true}]
        controllerManager: {extraArgs: {v: "2"}}
        scheduler: {extraArgs: {v: "2"}}
        etcd: {version: 3.6.5-0, dataDirectory: /srv/etcd, members: {cp-1: 192.0.2.1}}
      proxy: {http: "http://proxy.example:3128"}
      kernelModules: [{name: nvme_tcp, parameters: [so_priority=1]}]
      kernelArguments: [iommu=pt]
      certSANs: [api.example]
      kubelet: {config: {next: true}}
      allowUnknownKeys: [next]
      units: [{name: backup.timer, enabled: false}]
      trust: {verify: &verify ["https://git.example"]}
      files:
        - {path: /etc/a, contentBase64: YQ==, group: adm, onChange: {reload: [app.service], drain: true, reboot: true}}
        - {path: /etc/b, configMap: &key {name: files, key: b}}
        - {path: /etc/c, file: c}
      talosPatches: [{configMap: *key}, {file: patch.yaml}]
  - kind: MachineConfig
    metadata: {name: fewer}
    spec:
      pools: [workers]
      controlPlane: {etcd: {endpoints: ["https://etcd.example:2379"]}}
      remove:
        sysctls: [vm.swappiness]
        kernelModules: [nvme_tcp]
        kernelArguments: [iommu=pt]
        files: [/etc/a]
        units: [backup.timer]
        staticPods: [default/web]
        nodeLabels: [tier]
        mirrors: [docker.io]
        registries: [registry.example]
        system: [corp]
        distrust: [retired]
        kubelet: [maxPods]
    status: {warnings: *warnings}
  - kind: RenderedConfig
    metadata: {name: &revision rendered-metal-0123456789}
    spec:
      pool: metal
      config:
        trust: {verify: *verify}
        talosPatches: [{content: "machine: {}"}]
        talos: {version: v1.13.6, kubernetesVersion: v1.34.3, apiServersOnly: true}
  - kind: NodePool
    metadata: {name: metal}
    spec:
      hosts:
        selector: {}
        talos:
          talosconfig: {secret: {name: prod, key: talosconfig}, context: prod}
          version: v1.13.6
          schematicID: *id
          imageFactoryURL: https://factory.example
      rollout:
        maxUnavailable: 10%
        paused: true
        progressDeadline: 20m
        soak: 10m
        windows: [{days: [Sun], start: "02:00", duration: 4h}]
        pin: *revision
    status:
      history: [{revision: *revision, renderedConfig: *revision}]
      soak: {revision: *revision, since: *time, relapsedAt: *time, passed: true}
      rolledBack: {revision: *revision, cause: *cause}
      stage: {policy: default/fleet, name: first, request: {since: *time, changed: {a: b}}}
      waitingUntil: *time
      unmatchedLayers: [hosts]
      warnings: *warnings
  - kind: NodePool
    metadata: {name: own-installer}
    spec:
      hosts:
        selector: {}
        talos: {talosconfig: {file: talosconfig}, version: v1.13.6, installerImage: registry.example/installer}
  - kind: NodePool
    metadata: {name: workers}
    spec: {hosts: {selector: {}, onDrift: Report, runtimeConfig: Report}}
  - kind: NodePool
    metadata: {name: md0}
    spec:
      deletionPolicy: Delete
      rollout: {maxSurge: 2}
      talos:
        cluster: demo
        kubernetesVersion: v1.34.3
        configVersion: v1.12
        autoscale: {min: 1, max: 3}
        osImage:
          builtin: {image: base.known, version: v1.13.6, schematicID: *id}
          installerRepository: registry.example/installer
        machine:
          instanceType: u1.large
          disk: 30Gi
          storageClass: fast
          gpus: [{name: example.com/gpu}]
          roles: [ingress]
          patch: {spec: {runStrategy: Always}}
          kubelet:
            systemReservedCpu: 100m
            kubeReservedCpu: 100m
            systemReservedMemory: 256Mi
            kubeReservedMemory: 256Mi
            evictionHardMemory: 5%
            evictionSoftMemory: 10%
        join:
          cozystack:
            clusterDomain: cozy.local
            dnsDomain: corp.local
            apiServerAddress: 10.96.7.7
            nameserver: 10.96.0.10
            podSubnets: [10.244.0.0/16]
            serviceSubnets: [10.100.0.0/16]
        healthCheck: {maxUnhealthy: 1, nodeStartupTimeout: 20m, readyUnknownTimeout: 5m, readyFalseTimeout: 5m}
  - kind: NodePool
    metadata: {name: md1}
    spec:
      talos:
        cluster: demo
        kubernetesVersion: v1.34.3
        replicas: 1
        osImage: {builtin: {image: base.known}}
        machine: {cpu: 2, memory: 4Gi}
        join: {generate: {}}
  - kind: Host
    metadata: {name: metal-1}
    spec: {address: 192.0.2.11, decision: "retry:0123456789", onDrift: Report, runtimeConfig: Report}
    status:
      drifted: [/etc/a]
      repaired: [/etc/b]
      warnings: *warnings
      evidence: [{path: registry, level: Verified, target: registry.example, consumer: containerd}]
      trusted: {running: [{program: containerd, process: "7", certificates: AAAAAAAAAAA=}]}
      staticPods: [{name: default/web, message: m}]
      talos:
        version: v1.13.6
        schematicID: *id
        role: controlplane
        nodeName: metal-1
        apiServerVersion: v1.34.3
        kubeletVersion: v1.34.3
        bootID: first
        question: "0123456789"
  - kind: RolloutPolicy
    metadata: {name: fleet}
    spec: {namespaces: [tenant-*], stages: [{name: first, poolSelector: {}, namespaces: [tenant-a]}]}
    status: {stage: first, warnings: *warnings}
  - kind: Nodename
    metadata: {name: nodename}
    spec: {revision: *revision, problem: p, seen: s, fix: f}
  - kind: StaticPod
    metadata: {name: web}
    spec: {manifest: {}, nodename: cp-1, delivery: URL, revision: *revision, batch: b, batchSize: 1, deadline: 60.0}
    status: {started: 1.0, unreported: true, rejection: {batch: b, message: m}}

files:
  host/ledger.json:
    version: 1
    rebootFrom: first
    sysctls: {vm.swappiness: {wanted: "1", observed: "1", original: "60"}}
    files: {/etc/a: {written: {sha256: *id, mode: 420, owner: [0, 4]}}}
  state/goldens/base.disk.json:
    origin:
      version: 1
      url: *url
      registry: *disk
      arch: arm64
      talos: {version: v1.13.6, schematicID: *id, imageFactoryURL: "https://factory.example", arch: arm64, platform: nocloud}
      checksum: *sum
      storage: 6Gi
      storageClass: fast
      trustBundle: corp
      resolved: *resolved
