{{- /* Made by `nodesmith manifests --chart`. Change src/nodesmith/install, not this file. */}}
{{- if .Values.crds.enabled }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trustbundles.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: TrustBundle
    plural: trustbundles
    singular: trustbundle
    shortNames:
    - bundle
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Users
      type: integer
      jsonPath: .status.users
    - name: Current
      type: integer
      jsonPath: .status.current
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: CA certificates, gathered from several sources into one canonical PEM.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            required:
            - sources
            type: object
            properties:
              sources:
                description: Where the certificates come from.
                minItems: 1
                type: array
                items:
                  type: object
                  x-kubernetes-validations:
                  - rule: "(has(self.file) ? 1 : 0) + (has(self.inline) ? 1 : 0) + (has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0) == 1"
                    message: set exactly one of file, inline, configMap, secret
                  properties:
                    file:
                      description: A file, which `apply` stores inline.
                      type: string
                    inline:
                      description: Certificates as PEM or base64.
                      type: string
                    configMap:
                      description: A ConfigMap to read.
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: The object's name, in this namespace.
                          maxLength: 253
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                          type: string
                        key:
                          description: "The key to read. Default: every key."
                          maxLength: 253
                          pattern: "^([-._a-zA-Z0-9]+)$"
                          type: string
                    secret:
                      description: A Secret to read.
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: The object's name, in this namespace.
                          maxLength: 253
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                          type: string
                        key:
                          description: "The key to read. Default: every key."
                          maxLength: 253
                          pattern: "^([-._a-zA-Z0-9]+)$"
                          type: string
              sharedWith:
                description: Other namespaces, by name or pattern, that may use it as NAMESPACE/NAME.
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
            description: What is wanted.
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              certificates:
                description: What the bundle holds.
                type: array
                items:
                  required:
                  - sha256
                  - subject
                  - notAfter
                  type: object
                  properties:
                    sha256:
                      description: The fingerprint, in lower-case hex.
                      type: string
                    subject:
                      description: Whose certificate it is.
                      type: string
                    notAfter:
                      description: When it expires.
                      type: string
              warnings:
                description: Certificates that may not work.
                type: array
                items:
                  type: string
              users:
                description: How many pools and golden images use it.
                type: integer
              current:
                description: How many of them are Ready with its present content.
                type: integer
              usedBy:
                description: Up to 20 of the objects that use it, with those that lag behind first.
                type: array
                items:
                  required:
                  - kind
                  - namespace
                  - name
                  - current
                  - reason
                  type: object
                  properties:
                    kind:
                      description: NodePool or GoldenImage.
                      type: string
                    namespace:
                      description: The namespace of the object that uses the bundle.
                      type: string
                    name:
                      description: The name of the object that uses the bundle.
                      type: string
                    current:
                      description: Whether it is Ready with the bundle's present content.
                      type: boolean
                    reason:
                      description: The reason of its Ready condition.
                      type: string
                    machines:
                      description: "For a pool: how many machines have the content, as `2/3`."
                      type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagecatalogs.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: ImageCatalog
    plural: imagecatalogs
    singular: imagecatalog
    shortNames:
    - catalog
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Images
      type: string
      jsonPath: .status.readyImages
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Disk images to import once, each as a GoldenImage that disks and machines clone.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            required:
            - images
            type: object
            properties:
              imageFactoryURL:
                description: "Where Talos images come from. Default: the public Image Factory."
                type: string
              trustBundle:
                description: A TrustBundle, as [NAMESPACE/]NAME, to add to the system roots; "" is none.
                maxLength: 317
                pattern: "^((([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?)$"
                type: string
              storage:
                description: The volume's size. On one machine, an optional upper limit.
                pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                type: string
              storageClass:
                description: The volume's StorageClass.
                maxLength: 253
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              stallTimeout:
                description: "How long an import may make no progress before it is Stalled. Default: 10m."
                pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                type: string
              onChange:
                description: What happens when an image that is already imported is edited. Refuse, the default, keeps the old image. Replace imports the new one beside it, and then switches over.
                enum:
                - Refuse
                - Replace
                type: string
              sharedWith:
                description: Other namespaces that may clone the image, as names or patterns.
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
              images:
                description: The images to import.
                maxItems: 256
                type: array
                items:
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - rule: "(has(self.talos) ? 1 : 0) + (has(self.url) ? 1 : 0) + (has(self.registry) ? 1 : 0) + (has(self.file) ? 1 : 0) <= 1"
                    message: set at most one of talos, url, registry, file
                  properties:
                    imageFactoryURL:
                      description: "Where Talos images come from. Default: the public Image Factory."
                      type: string
                    trustBundle:
                      description: A TrustBundle, as [NAMESPACE/]NAME, to add to the system roots; "" is none.
                      maxLength: 317
                      pattern: "^((([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?)$"
                      type: string
                    storage:
                      description: The volume's size. On one machine, an optional upper limit.
                      pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                      type: string
                    storageClass:
                      description: The volume's StorageClass.
                      maxLength: 253
                      pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                    stallTimeout:
                      description: "How long an import may make no progress before it is Stalled. Default: 10m."
                      pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                      type: string
                    onChange:
                      description: What happens when an image that is already imported is edited. Refuse, the default, keeps the old image. Replace imports the new one beside it, and then switches over.
                      enum:
                      - Refuse
                      - Replace
                      type: string
                    sharedWith:
                      description: Other namespaces that may clone the image, as names or patterns.
                      type: array
                      items:
                        maxLength: 253
                        pattern: "^([-a-z0-9.*?]+)$"
                        type: string
                    name:
                      description: The image's name. Its GoldenImage is called CATALOG.NAME.
                      maxLength: 128
                      pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                    talos:
                      description: An image from the Image Factory.
                      required:
                      - version
                      type: object
                      properties:
                        version:
                          description: The Talos version.
                          maxLength: 253
                          pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                          type: string
                        schematicID:
                          description: "The id of an Image Factory schematic. Default: Talos with no customization."
                          maxLength: 253
                          pattern: "^([0-9a-fA-F]{64})$"
                          type: string
                        schematic:
                          description: The schematic itself, from which the id is worked out.
                          type: object
                          properties:
                            owner:
                              description: The user that an authenticated factory adds.
                              type: string
                            overlay:
                              description: Support for a board.
                              required:
                              - image
                              - name
                              type: object
                              properties:
                                image:
                                  description: The overlay's container image.
                                  type: string
                                name:
                                  description: The overlay's name in that image.
                                  type: string
                                options:
                                  description: The overlay's own options.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                            customization:
                              description: What to build in.
                              type: object
                              properties:
                                embeddedMachineConfiguration:
                                  description: Config to build in.
                                  type: string
                                extraKernelArgs:
                                  description: Kernel arguments to add.
                                  type: array
                                  items:
                                    type: string
                                meta:
                                  description: First values of the META partition.
                                  type: array
                                  items:
                                    required:
                                    - key
                                    - value
                                    type: object
                                    properties:
                                      key:
                                        description: The key in the META partition.
                                        maximum: 255
                                        minimum: 0
                                        type: integer
                                      value:
                                        description: Its first value.
                                        type: string
                                systemExtensions:
                                  description: Extensions.
                                  type: object
                                  properties:
                                    officialExtensions:
                                      description: Extensions, in hashed order.
                                      type: array
                                      items:
                                        type: string
                                bootloader:
                                  description: The boot loader; unset lets the factory choose.
                                  enum:
                                  - dual-boot
                                  - sd-boot
                                  - grub
                                  type: string
                                secureboot:
                                  description: Secure Boot options.
                                  type: object
                                  properties:
                                    enrollKeys:
                                      description: When systemd-boot enrolls the keys.
                                      type: string
                                    includeWellKnownCertificates:
                                      description: "Also enroll the well-known UEFI certificates. Default: false."
                                      type: boolean
                                diskImage:
                                  description: Disk image options.
                                  type: object
                                  properties:
                                    sectorSize:
                                      description: "The disk's sector size in bytes. Default: 0."
                                      minimum: 0
                                      type: integer
                        arch:
                          description: "The CPU architecture. Default: amd64."
                          enum:
                          - amd64
                          - arm64
                          type: string
                        platform:
                          description: "The Talos platform, which decides where a machine looks for its config. Default: openstack."
                          maxLength: 63
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                          type: string
                    url:
                      description: The URL of a raw or qcow2 image, which may be compressed with xz, zstd or gzip.
                      type: string
                    registry:
                      description: A containerDisk or an OCI artifact with one disk, as HOST/NAME:TAG or HOST/NAME@DIGEST.
                      type: string
                    arch:
                      description: "Which architecture to take from a multi-platform image. Default: amd64."
                      enum:
                      - amd64
                      - arm64
                      - s390x
                      - ppc64le
                      - riscv64
                      type: string
                    file:
                      description: The path of an image, in the formats that url takes. It does not work on a cluster.
                      maxLength: 4096
                      pattern: "^([^\\x00-\\x1f]+)$"
                      type: string
                    checksum:
                      description: The checksum of the file as downloaded, before decompression, such as sha256:9f2a...
                      type: string
                    checksumURL:
                      description: The URL of a list that has its checksum, such as SHA256SUMS. It is read once, unless checksum is set. No signature is verified.
                      type: string
                    credentials:
                      description: A login for its server.
                      required:
                      - secret
                      type: object
                      properties:
                        secret:
                          description: A Secret in this namespace with the keys username and password, or accessKeyId and secretKey, or for a registry .dockerconfigjson.
                          maxLength: 253
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                          type: string
                    dataVolumeName:
                      description: The volume's name, by default the GoldenImage's. A DataVolume or claim that already has this name is used as it is.
                      maxLength: 200
                      pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
              deletionPolicy:
                description: "Whether deleting the catalog deletes its volumes. Default: Orphan."
                enum:
                - Orphan
                - Delete
                type: string
            description: What is wanted.
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              images:
                description: Each listed image's health.
                type: array
                items:
                  required:
                  - name
                  - ready
                  - reason
                  type: object
                  properties:
                    name:
                      description: The GoldenImage's name.
                      type: string
                    ready:
                      description: Whether it is Ready.
                      type: boolean
                    reason:
                      description: The reason on its Ready condition.
                      type: string
              readyImages:
                description: How many are Ready, of all.
                type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: goldenimages.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: GoldenImage
    plural: goldenimages
    singular: goldenimage
    shortNames:
    - golden
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Available
      type: string
      jsonPath: .status.conditions[?(@.type=="Available")].status
    - name: Progress
      type: integer
      jsonPath: .status.progress
    - name: Size
      type: string
      jsonPath: .status.size
    - name: Verified
      type: boolean
      jsonPath: .status.verified
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: "One image of a catalog: its own health, and the volume that clones are made from."
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A catalog's entry, with the catalog's settings filled in.
            type: object
            properties:
              url:
                description: Where the image is downloaded from.
                type: string
              registry:
                description: The image to pull.
                type: string
              arch:
                description: Which architecture to take from a multi-platform image.
                maxLength: 63
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                type: string
              file:
                description: The file that it is read from.
                type: string
              talos:
                description: The Talos image at that URL.
                required:
                - imageFactoryURL
                - version
                - schematicID
                - arch
                - platform
                type: object
                properties:
                  imageFactoryURL:
                    description: The factory that builds it.
                    type: string
                  version:
                    description: The Talos version.
                    maxLength: 253
                    pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                    type: string
                  schematicID:
                    description: The schematic's id.
                    maxLength: 253
                    pattern: "^([0-9a-fA-F]{64})$"
                    type: string
                  arch:
                    description: The CPU architecture.
                    maxLength: 63
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                    type: string
                  platform:
                    description: The Talos platform, which decides where a machine looks for its config.
                    maxLength: 63
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                    type: string
              checksum:
                description: The checksum of the file as downloaded.
                type: string
              checksumURL:
                description: The URL of a list that has its checksum.
                type: string
              credentials:
                description: A login for its server.
                required:
                - secret
                type: object
                properties:
                  secret:
                    description: A Secret in this namespace with the keys username and password, or accessKeyId and secretKey, or for a registry .dockerconfigjson.
                    maxLength: 253
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                    type: string
              trustBundle:
                description: A TrustBundle that the import trusts, as well as the system roots.
                maxLength: 317
                pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              storage:
                description: The volume's size.
                pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                type: string
              storageClass:
                description: The volume's StorageClass.
                maxLength: 253
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              dataVolumeName:
                description: The volume's name.
                maxLength: 200
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              stallTimeout:
                description: "How long an import may make no progress. Default: 10m."
                pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                type: string
              onChange:
                description: "What happens when the image is edited after its import. Default: Refuse."
                enum:
                - Refuse
                - Replace
                type: string
              sharedWith:
                description: Other namespaces that may clone the image.
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
              deletionPolicy:
                description: "Whether deleting this deletes its volumes. Default: Orphan."
                enum:
                - Orphan
                - Delete
                type: string
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              path:
                description: The path of the raw file, in a local store.
                type: string
              claimName:
                description: The PersistentVolumeClaim, on a cluster.
                type: string
              size:
                description: The volume's size.
                type: string
              storageClass:
                description: The volume's StorageClass.
                type: string
              progress:
                description: How far the transfer is, in percent.
                type: integer
              transfer:
                description: The unfinished transfer.
                required:
                - id
                - lastProgressTime
                type: object
                properties:
                  id:
                    description: An id that tells this transfer from an earlier one.
                    type: string
                  stage:
                    description: The step that it is at.
                    type: string
                  furthest:
                    description: "The most progress that any try has made. Default: 0."
                    type: number
                  lastProgressTime:
                    description: When it last got further.
                    type: string
                  failures:
                    description: "Tries that failed. Default: 0."
                    type: integer
                  overcome:
                    description: "How many of the failed tries were followed by one that got further. Default: 0."
                    type: integer
                  failure:
                    description: The last failure that no later try has got past.
                    required:
                    - reason
                    - message
                    type: object
                    properties:
                      reason:
                        description: The kind of failure.
                        type: string
                      message:
                        description: What was seen, and the fix.
                        type: string
                      seen:
                        description: What was seen.
                        type: string
                      fix:
                        description: What to do about it.
                        type: string
                      server:
                        description: The server at fault, if it is one.
                        type: string
                      transient:
                        description: "Whether a retry may get past it. Default: false."
                        type: boolean
              warnings:
                description: Reasons to doubt that the volume holds the intended image. Only a local store checks.
                type: array
                items:
                  type: string
              volumeName:
                description: The volume that was last offered for cloning.
                maxLength: 253
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              talos:
                description: The Talos image that it holds.
                required:
                - imageFactoryURL
                - version
                - schematicID
                - arch
                - platform
                type: object
                properties:
                  imageFactoryURL:
                    description: The factory that builds it.
                    type: string
                  version:
                    description: The Talos version.
                    maxLength: 253
                    pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                    type: string
                  schematicID:
                    description: The schematic's id.
                    maxLength: 253
                    pattern: "^([0-9a-fA-F]{64})$"
                    type: string
                  arch:
                    description: The CPU architecture.
                    maxLength: 63
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                    type: string
                  platform:
                    description: The Talos platform, which decides where a machine looks for its config.
                    maxLength: 63
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                    type: string
              digest:
                description: The checksum of the file as downloaded, if known.
                type: string
              verified:
                description: Whether the download matched the expected checksum.
                type: boolean
              resolved:
                description: What its tag or checksum list stood for when it was imported.
                required:
                - question
                - digest
                type: object
                properties:
                  question:
                    description: A hash of the fields that it was resolved from.
                    type: string
                  digest:
                    description: The digest that the tag had, or the checksum in the list.
                    type: string
                  arch:
                    description: The architecture that was asked for.
                    type: string
                  manifest:
                    description: The digest of the image for that architecture.
                    type: string
                  layer:
                    description: The digest of an artifact's disk.
                    type: string
                  needsToken:
                    description: Whether the registry gives that disk only for a bearer token.
                    type: boolean
              outdated:
                description: Whether the volume that it offers is from before an edit.
                type: boolean
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disks.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: Disk
    plural: disks
    singular: disk
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Image
      type: string
      jsonPath: .spec.image
    - name: Size
      type: string
      jsonPath: .status.size
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: "A writable disk: blank, or a clone of a GoldenImage."
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              image:
                description: The GoldenImage to clone, as NAME or NAMESPACE/NAME. Without it, the disk is blank.
                maxLength: 256
                pattern: "^(([a-z0-9][-a-z0-9]{0,62}/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              storage:
                description: "The size, which can be raised later. Default: the image's size."
                pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                type: string
              storageClass:
                description: "The StorageClass. Default: the image's."
                maxLength: 253
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              accessModes:
                description: "The access modes of its claim. Default: CDI's choice for the StorageClass. A VM migrates only with ReadWriteMany."
                minItems: 1
                type: array
                items:
                  enum:
                  - ReadWriteOnce
                  - ReadWriteMany
                  - ReadWriteOncePod
                  type: string
              volumeMode:
                description: "The volume mode of its claim. Default: CDI's choice for the StorageClass."
                enum:
                - Block
                - Filesystem
                type: string
              stallTimeout:
                description: "How long a clone may make no progress. Default: 10m."
                pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                type: string
              deletionPolicy:
                description: "Whether deleting the Disk deletes its data. Default: Orphan."
                enum:
                - Orphan
                - Delete
                type: string
            description: What is wanted.
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              path:
                description: The path of the raw file, in a local store.
                type: string
              claimName:
                description: The PersistentVolumeClaim, on a cluster.
                type: string
              size:
                description: The volume's size.
                type: string
              storageClass:
                description: The volume's StorageClass.
                type: string
              progress:
                description: How far the transfer is, in percent.
                type: integer
              transfer:
                description: The unfinished transfer.
                required:
                - id
                - lastProgressTime
                type: object
                properties:
                  id:
                    description: An id that tells this transfer from an earlier one.
                    type: string
                  stage:
                    description: The step that it is at.
                    type: string
                  furthest:
                    description: "The most progress that any try has made. Default: 0."
                    type: number
                  lastProgressTime:
                    description: When it last got further.
                    type: string
                  failures:
                    description: "Tries that failed. Default: 0."
                    type: integer
                  overcome:
                    description: "How many of the failed tries were followed by one that got further. Default: 0."
                    type: integer
                  failure:
                    description: The last failure that no later try has got past.
                    required:
                    - reason
                    - message
                    type: object
                    properties:
                      reason:
                        description: The kind of failure.
                        type: string
                      message:
                        description: What was seen, and the fix.
                        type: string
                      seen:
                        description: What was seen.
                        type: string
                      fix:
                        description: What to do about it.
                        type: string
                      server:
                        description: The server at fault, if it is one.
                        type: string
                      transient:
                        description: "Whether a retry may get past it. Default: false."
                        type: boolean
              warnings:
                description: Reasons to doubt that the volume holds the intended image. Only a local store checks.
                type: array
                items:
                  type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigs.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: MachineConfig
    plural: machineconfigs
    singular: machineconfig
    shortNames:
    - layer
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Pools
      type: integer
      jsonPath: .status.pools
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: One layer of node settings. Layers apply in natural name order, and the later one wins.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            x-kubernetes-validations:
            - rule: "(has(self.pools) ? 1 : 0) + (has(self.poolSelector) ? 1 : 0) == 1"
              message: set exactly one of pools, poolSelector
            properties:
              pools:
                description: The pools that this layer applies to, by name or pattern.
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
              poolSelector:
                description: The pools that this layer applies to, by label.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all be present.
                    type: object
                    additionalProperties:
                      maxLength: 63
                      pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                      type: string
                  matchExpressions:
                    description: Tests that must pass.
                    type: array
                    items:
                      required:
                      - key
                      - operator
                      type: object
                      properties:
                        key:
                          description: The label to test.
                          maxLength: 317
                          pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
                          type: string
                        operator:
                          description: The test.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          type: array
                          items:
                            maxLength: 63
                            pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                            type: string
              namespaces:
                description: Other namespaces whose pools it also applies to. Only a layer in the namespace where nodesmith is installed may set this.
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
              hosts:
                description: Limits the layer to these Hosts of its pools, by name or pattern.
                minItems: 1
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
              hostSelector:
                description: Limits the layer to these Hosts of its pools, by label.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all be present.
                    type: object
                    additionalProperties:
                      maxLength: 63
                      pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                      type: string
                  matchExpressions:
                    description: Tests that must pass.
                    type: array
                    items:
                      required:
                      - key
                      - operator
                      type: object
                      properties:
                        key:
                          description: The label to test.
                          maxLength: 317
                          pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
                          type: string
                        operator:
                          description: The test.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          type: array
                          items:
                            maxLength: 63
                            pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                            type: string
              staticPods:
                description: Pods that the kubelet runs itself.
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              staticPodDelivery:
                description: "Host pools only: how pods reach the kubelet. Default: URL, or Directory where the agent is itself a pod."
                enum:
                - URL
                - Directory
                type: string
              nodename:
                description: "Host pools only: the kubelet's name. Default: the name that it already uses."
                type: object
                properties:
                  source:
                    description: "Which form of the host's name to use. Default: Short."
                    enum:
                    - Short
                    - FQDN
                    type: string
                  override:
                    description: A fixed name, for a pool of one host.
                    maxLength: 253
                    type: string
              controlPlane:
                description: "Host pools only: run the Kubernetes control plane."
                type: object
                properties:
                  kubernetesVersion:
                    description: The Kubernetes version, such as v1.34.3. One of the pool's layers must set it.
                    maxLength: 253
                    pattern: "^(v1\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                    type: string
                  imageRepository:
                    description: "The repository that holds the control plane's images. Default: registry.k8s.io."
                    maxLength: 512
                    pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                    type: string
                  pkiDirectory:
                    description: "The directory of certificates and keys, in kubeadm's layout. Default: /etc/kubernetes/pki."
                    maxLength: 1024
                    pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                    type: string
                  kubeconfigDirectory:
                    description: "The directory that holds controller-manager.conf and scheduler.conf. Default: /etc/kubernetes."
                    maxLength: 1024
                    pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                    type: string
                  port:
                    description: "The API server's port. Default: 6443."
                    maximum: 65535
                    minimum: 1
                    type: integer
                  serviceSubnet:
                    description: "The address range for Services, or two ranges for dual stack. Default: 10.96.0.0/12."
                    type: string
                  podSubnet:
                    description: The address range for pods. If set, each Node is given a part of it.
                    type: string
                  dnsDomain:
                    description: "The cluster's domain. Default: cluster.local."
                    type: string
                  readyDeadline:
                    description: "How long a changed pod has to turn Ready before it is undone. Default: 5m."
                    pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                    type: string
                  apiServer:
                    description: kube-apiserver.
                    type: object
                    properties:
                      image:
                        description: Replaces the whole image name.
                        maxLength: 512
                        pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                        type: string
                      extraArgs:
                        description: Flags to add or replace. A list repeats one; [] removes it.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      extraVolumes:
                        description: The host's files and directories that extraArgs refers to.
                        type: array
                        items:
                          required:
                          - path
                          type: object
                          properties:
                            path:
                              description: A file or directory of the host, seen at the same path.
                              maxLength: 1024
                              pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                              type: string
                            writable:
                              description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                              type: boolean
                  controllerManager:
                    description: kube-controller-manager.
                    type: object
                    properties:
                      image:
                        description: Replaces the whole image name.
                        maxLength: 512
                        pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                        type: string
                      extraArgs:
                        description: Flags to add or replace. A list repeats one; [] removes it.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      extraVolumes:
                        description: The host's files and directories that extraArgs refers to.
                        type: array
                        items:
                          required:
                          - path
                          type: object
                          properties:
                            path:
                              description: A file or directory of the host, seen at the same path.
                              maxLength: 1024
                              pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                              type: string
                            writable:
                              description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                              type: boolean
                  scheduler:
                    description: kube-scheduler.
                    type: object
                    properties:
                      image:
                        description: Replaces the whole image name.
                        maxLength: 512
                        pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                        type: string
                      extraArgs:
                        description: Flags to add or replace. A list repeats one; [] removes it.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      extraVolumes:
                        description: The host's files and directories that extraArgs refers to.
                        type: array
                        items:
                          required:
                          - path
                          type: object
                          properties:
                            path:
                              description: A file or directory of the host, seen at the same path.
                              maxLength: 1024
                              pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                              type: string
                            writable:
                              description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                              type: boolean
                  etcd:
                    description: A local etcd, or external endpoints.
                    type: object
                    properties:
                      image:
                        description: Replaces the whole image name.
                        maxLength: 512
                        pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                        type: string
                      extraArgs:
                        description: Flags to add or replace. A list repeats one; [] removes it.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      extraVolumes:
                        description: The host's files and directories that extraArgs refers to.
                        type: array
                        items:
                          required:
                          - path
                          type: object
                          properties:
                            path:
                              description: A file or directory of the host, seen at the same path.
                              maxLength: 1024
                              pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                              type: string
                            writable:
                              description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                              type: boolean
                      endpoints:
                        description: The endpoints of an external etcd. If set, no etcd is run on the hosts.
                        type: array
                        items:
                          type: string
                      version:
                        description: "The image's tag. It does not follow kubernetesVersion. Default: 3.6.5-0."
                        maxLength: 253
                        pattern: "^(\\w[-\\w.]*)$"
                        type: string
                      dataDirectory:
                        description: "Where its data is kept. Default: /var/lib/etcd."
                        maxLength: 1024
                        pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                        type: string
                      members:
                        description: "For several hosts: each one's node name and address."
                        type: object
                        additionalProperties:
                          type: string
              mirrors:
                description: For each registry, or `*` for all, the mirrors to try first.
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
              nameservers:
                description: DNS servers.
                type: array
                items:
                  type: string
              searchDomains:
                description: DNS search domains.
                type: array
                items:
                  type: string
              timeServers:
                description: NTP servers.
                type: array
                items:
                  type: string
              proxy:
                description: The node's HTTP proxy.
                type: object
                properties:
                  http:
                    description: The proxy for HTTP.
                    type: string
                  https:
                    description: The proxy for HTTPS.
                    type: string
                  noProxy:
                    description: Hosts, domains and CIDR ranges that are reached without the proxy.
                    type: array
                    items:
                      maxLength: 253
                      pattern: "^([-A-Za-z0-9_.:*/\\[\\]]+)$"
                      type: string
              sysctls:
                description: Kernel settings. On host pools a name may be a pattern.
                type: object
                additionalProperties:
                  maxLength: 1024
                  pattern: "^([!-~]([ -~\\t]*[!-~])?)$"
                  type: string
              kernelModules:
                description: Modules to load, now and at each boot.
                type: array
                items:
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The module's name. Modules merge by name.
                      maxLength: 55
                      pattern: "^([A-Za-z0-9][-A-Za-z0-9_]*)$"
                      type: string
                    parameters:
                      description: Each as NAME=VALUE.
                      type: array
                      items:
                        maxLength: 253
                        pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*(=[-A-Za-z0-9_.,:/=+@%^!]+)?)$"
                        type: string
              kernelArguments:
                description: "Host pools only: added to the kernel's command line, those of all layers in order. A change drains and reboots."
                type: array
                items:
                  maxLength: 253
                  pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*(=[-A-Za-z0-9_.,:/=+@%^!]*)?)$"
                  type: string
              kubelet:
                description: Kubelet settings.
                type: object
                properties:
                  config:
                    description: KubeletConfiguration fields, merged by key.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              nodeLabels:
                description: Labels for the Node.
                type: object
                additionalProperties:
                  maxLength: 63
                  pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                  type: string
              units:
                description: "Host pools only: systemd units."
                type: array
                items:
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The unit's name. Units merge by name.
                      type: string
                    content:
                      description: "The text of the unit file. Default: the host's own unit file is kept."
                      type: string
                    dropins:
                      description: Files that amend the unit.
                      type: array
                      items:
                        required:
                        - name
                        - content
                        type: object
                        properties:
                          name:
                            description: The file's name. A unit's drop-ins merge by name.
                            maxLength: 200
                            pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*\\.conf)$"
                            type: string
                          content:
                            description: The file's text.
                            type: string
                    mask:
                      description: "Stop the unit, and let nothing start it. Default: false."
                      type: boolean
                    enabled:
                      description: "Whether it runs, now and after a boot. Default: true, but a unit that has only dropins stays as it is."
                      type: boolean
              certSANs:
                description: "Talos pools only: names for the Talos API."
                type: array
                items:
                  maxLength: 253
                  pattern: "^((\\*\\.)?[-A-Za-z0-9_.:]+)$"
                  type: string
              trust:
                description: CAs for the system and for registries.
                type: object
                properties:
                  system:
                    description: TrustBundles, as [NAMESPACE/]NAME, for the system store.
                    type: array
                    items:
                      maxLength: 317
                      pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                  registries:
                    description: For each registry, as HOST[:PORT], its TrustBundle.
                    type: object
                    additionalProperties:
                      maxLength: 317
                      pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                  distrust:
                    description: "Host pools only: TrustBundles whose roots the node must not trust, whoever installed them."
                    type: array
                    items:
                      maxLength: 317
                      pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                  verify:
                    description: "Host pools only: TLS endpoints that each host connects to, to prove that it trusts them."
                    type: array
                    items:
                      type: string
              files:
                description: Files to write.
                type: array
                items:
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - rule: "(has(self.content) ? 1 : 0) + (has(self.contentBase64) ? 1 : 0) + (has(self.file) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.configMap) ? 1 : 0) + (has(self.absent) ? 1 : 0) == 1"
                    message: set exactly one of content, contentBase64, file, secret, configMap, absent
                  properties:
                    path:
                      description: Where the file goes. Files merge by path.
                      type: string
                    content:
                      description: The file's text.
                      type: string
                    contentBase64:
                      description: Binary content.
                      type: string
                    mode:
                      description: "In octal. Default: 0644, or 0600 for content from a Secret."
                      type: string
                    owner:
                      description: "Host pools only: a user's name or number. Default: root."
                      x-kubernetes-int-or-string: true
                    group:
                      description: "Host pools only: a group's name or number. Default: root."
                      x-kubernetes-int-or-string: true
                    absent:
                      description: "Host pools only: remove any file at the path. It cannot be a directory."
                      type: boolean
                    onChange:
                      description: What makes a change take effect.
                      type: object
                      properties:
                        reload:
                          description: Units to reload.
                          type: array
                          items:
                            type: string
                        restart:
                          description: Units to restart.
                          type: array
                          items:
                            type: string
                        drain:
                          description: "Drain the node first. Default: false."
                          type: boolean
                        reboot:
                          description: "Drain the node, then ask for a reboot. Default: false."
                          type: boolean
                    file:
                      description: A file, which `apply` stores inline.
                      type: string
                    secret:
                      description: A Secret that holds the content.
                      required:
                      - name
                      - key
                      type: object
                      properties:
                        name:
                          description: The object's name, in this namespace.
                          maxLength: 253
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                          type: string
                        key:
                          description: The key that holds the value.
                          maxLength: 253
                          pattern: "^([-._a-zA-Z0-9]+)$"
                          type: string
                    configMap:
                      description: A ConfigMap that holds it.
                      required:
                      - name
                      - key
                      type: object
                      properties:
                        name:
                          description: The object's name, in this namespace.
                          maxLength: 253
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                          type: string
                        key:
                          description: The key that holds the value.
                          maxLength: 253
                          pattern: "^([-._a-zA-Z0-9]+)$"
                          type: string
              talosPatches:
                description: "Talos pools only: strategic merge patches, applied last and in order. Each is text, or one of `file: PATH`, `secret: {name, key}` and `configMap: {name, key}`."
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
              allowUnknownKeys:
                description: Keys in this layer's kubelet.config and staticPods that only a Kubernetes newer than 1.36 knows, each by its own name. Any other unknown key is refused.
                type: array
                items:
                  type: string
              remove:
                description: Settings from earlier layers to take out of the merged config.
                type: object
                properties:
                  sysctls:
                    description: By name.
                    type: array
                    items:
                      maxLength: 253
                      pattern: "^([a-z][a-z0-9_]*([./]([-A-Za-z0-9_*?]|\\[!?[-A-Za-z0-9_]+\\])+)+)$"
                      type: string
                  kernelModules:
                    description: By name.
                    type: array
                    items:
                      maxLength: 55
                      pattern: "^([A-Za-z0-9][-A-Za-z0-9_]*)$"
                      type: string
                  kernelArguments:
                    description: As written.
                    type: array
                    items:
                      maxLength: 253
                      pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*(=[-A-Za-z0-9_.,:/=+@%^!]*)?)$"
                      type: string
                  files:
                    description: By path.
                    type: array
                    items:
                      type: string
                  units:
                    description: By name.
                    type: array
                    items:
                      type: string
                  staticPods:
                    description: By NAME or NAMESPACE/NAME.
                    type: array
                    items:
                      type: string
                  nodeLabels:
                    description: By key.
                    type: array
                    items:
                      maxLength: 317
                      pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
                      type: string
                  mirrors:
                    description: By registry.
                    type: array
                    items:
                      type: string
                  registries:
                    description: Entries of trust.registries, by registry.
                    type: array
                    items:
                      type: string
                  system:
                    description: Entries of trust.system, by TrustBundle.
                    type: array
                    items:
                      maxLength: 317
                      pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                  distrust:
                    description: Entries of trust.distrust, by TrustBundle.
                    type: array
                    items:
                      maxLength: 317
                      pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                      type: string
                  kubelet:
                    description: Top-level keys of kubelet.config.
                    type: array
                    items:
                      type: string
            description: What is wanted.
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              pools:
                description: How many pools the layer reaches.
                type: integer
              ready:
                description: How many of them are Ready with it.
                type: integer
              warnings:
                description: Why it may have no effect.
                type: array
                items:
                  type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: renderedconfigs.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: RenderedConfig
    plural: renderedconfigs
    singular: renderedconfig
    shortNames:
    - revision
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Pool
      type: string
      jsonPath: .spec.pool
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One immutable revision of a pool's settings, named by its content.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            required:
            - pool
            - config
            type: object
            properties:
              pool:
                description: The pool that it was rendered for.
                maxLength: 253
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              config:
                description: The merged settings, with secret values masked.
                type: object
                properties:
                  staticPods:
                    description: Pods that the kubelet runs itself.
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  staticPodDelivery:
                    description: "Host pools only: how pods reach the kubelet. Default: URL, or Directory where the agent is itself a pod."
                    enum:
                    - URL
                    - Directory
                    type: string
                  nodename:
                    description: "Host pools only: the kubelet's name. Default: the name that it already uses."
                    type: object
                    properties:
                      source:
                        description: "Which form of the host's name to use. Default: Short."
                        enum:
                        - Short
                        - FQDN
                        type: string
                      override:
                        description: A fixed name, for a pool of one host.
                        maxLength: 253
                        type: string
                  controlPlane:
                    description: "Host pools only: run the Kubernetes control plane."
                    type: object
                    properties:
                      kubernetesVersion:
                        description: The Kubernetes version, such as v1.34.3. One of the pool's layers must set it.
                        maxLength: 253
                        pattern: "^(v1\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                        type: string
                      imageRepository:
                        description: "The repository that holds the control plane's images. Default: registry.k8s.io."
                        maxLength: 512
                        pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                        type: string
                      pkiDirectory:
                        description: "The directory of certificates and keys, in kubeadm's layout. Default: /etc/kubernetes/pki."
                        maxLength: 1024
                        pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                        type: string
                      kubeconfigDirectory:
                        description: "The directory that holds controller-manager.conf and scheduler.conf. Default: /etc/kubernetes."
                        maxLength: 1024
                        pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                        type: string
                      port:
                        description: "The API server's port. Default: 6443."
                        maximum: 65535
                        minimum: 1
                        type: integer
                      serviceSubnet:
                        description: "The address range for Services, or two ranges for dual stack. Default: 10.96.0.0/12."
                        type: string
                      podSubnet:
                        description: The address range for pods. If set, each Node is given a part of it.
                        type: string
                      dnsDomain:
                        description: "The cluster's domain. Default: cluster.local."
                        type: string
                      readyDeadline:
                        description: "How long a changed pod has to turn Ready before it is undone. Default: 5m."
                        pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                        type: string
                      apiServer:
                        description: kube-apiserver.
                        type: object
                        properties:
                          image:
                            description: Replaces the whole image name.
                            maxLength: 512
                            pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                            type: string
                          extraArgs:
                            description: Flags to add or replace. A list repeats one; [] removes it.
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          extraVolumes:
                            description: The host's files and directories that extraArgs refers to.
                            type: array
                            items:
                              required:
                              - path
                              type: object
                              properties:
                                path:
                                  description: A file or directory of the host, seen at the same path.
                                  maxLength: 1024
                                  pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                                  type: string
                                writable:
                                  description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                                  type: boolean
                      controllerManager:
                        description: kube-controller-manager.
                        type: object
                        properties:
                          image:
                            description: Replaces the whole image name.
                            maxLength: 512
                            pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                            type: string
                          extraArgs:
                            description: Flags to add or replace. A list repeats one; [] removes it.
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          extraVolumes:
                            description: The host's files and directories that extraArgs refers to.
                            type: array
                            items:
                              required:
                              - path
                              type: object
                              properties:
                                path:
                                  description: A file or directory of the host, seen at the same path.
                                  maxLength: 1024
                                  pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                                  type: string
                                writable:
                                  description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                                  type: boolean
                      scheduler:
                        description: kube-scheduler.
                        type: object
                        properties:
                          image:
                            description: Replaces the whole image name.
                            maxLength: 512
                            pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                            type: string
                          extraArgs:
                            description: Flags to add or replace. A list repeats one; [] removes it.
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          extraVolumes:
                            description: The host's files and directories that extraArgs refers to.
                            type: array
                            items:
                              required:
                              - path
                              type: object
                              properties:
                                path:
                                  description: A file or directory of the host, seen at the same path.
                                  maxLength: 1024
                                  pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                                  type: string
                                writable:
                                  description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                                  type: boolean
                      etcd:
                        description: A local etcd, or external endpoints.
                        type: object
                        properties:
                          image:
                            description: Replaces the whole image name.
                            maxLength: 512
                            pattern: "^([a-z0-9\\[][-A-Za-z0-9_.:@/\\]]*[A-Za-z0-9])$"
                            type: string
                          extraArgs:
                            description: Flags to add or replace. A list repeats one; [] removes it.
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          extraVolumes:
                            description: The host's files and directories that extraArgs refers to.
                            type: array
                            items:
                              required:
                              - path
                              type: object
                              properties:
                                path:
                                  description: A file or directory of the host, seen at the same path.
                                  maxLength: 1024
                                  pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                                  type: string
                                writable:
                                  description: "Mount it as a writable directory. Changes inside it do not restart the pod. Default: false."
                                  type: boolean
                          endpoints:
                            description: The endpoints of an external etcd. If set, no etcd is run on the hosts.
                            type: array
                            items:
                              type: string
                          version:
                            description: "The image's tag. It does not follow kubernetesVersion. Default: 3.6.5-0."
                            maxLength: 253
                            pattern: "^(\\w[-\\w.]*)$"
                            type: string
                          dataDirectory:
                            description: "Where its data is kept. Default: /var/lib/etcd."
                            maxLength: 1024
                            pattern: "^((/\\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+)$"
                            type: string
                          members:
                            description: "For several hosts: each one's node name and address."
                            type: object
                            additionalProperties:
                              type: string
                  mirrors:
                    description: For each registry, or `*` for all, the mirrors to try first.
                    type: object
                    additionalProperties:
                      type: array
                      items:
                        type: string
                  nameservers:
                    description: DNS servers.
                    type: array
                    items:
                      type: string
                  searchDomains:
                    description: DNS search domains.
                    type: array
                    items:
                      type: string
                  timeServers:
                    description: NTP servers.
                    type: array
                    items:
                      type: string
                  proxy:
                    description: The node's HTTP proxy.
                    type: object
                    properties:
                      http:
                        description: The proxy for HTTP.
                        type: string
                      https:
                        description: The proxy for HTTPS.
                        type: string
                      noProxy:
                        description: Hosts, domains and CIDR ranges that are reached without the proxy.
                        type: array
                        items:
                          maxLength: 253
                          pattern: "^([-A-Za-z0-9_.:*/\\[\\]]+)$"
                          type: string
                  sysctls:
                    description: Kernel settings. On host pools a name may be a pattern.
                    type: object
                    additionalProperties:
                      maxLength: 1024
                      pattern: "^([!-~]([ -~\\t]*[!-~])?)$"
                      type: string
                  kernelModules:
                    description: Modules to load, now and at each boot.
                    type: array
                    items:
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: The module's name. Modules merge by name.
                          maxLength: 55
                          pattern: "^([A-Za-z0-9][-A-Za-z0-9_]*)$"
                          type: string
                        parameters:
                          description: Each as NAME=VALUE.
                          type: array
                          items:
                            maxLength: 253
                            pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*(=[-A-Za-z0-9_.,:/=+@%^!]+)?)$"
                            type: string
                  kernelArguments:
                    description: "Host pools only: added to the kernel's command line, those of all layers in order. A change drains and reboots."
                    type: array
                    items:
                      maxLength: 253
                      pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*(=[-A-Za-z0-9_.,:/=+@%^!]*)?)$"
                      type: string
                  kubelet:
                    description: Kubelet settings.
                    type: object
                    properties:
                      config:
                        description: KubeletConfiguration fields, merged by key.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                  nodeLabels:
                    description: Labels for the Node.
                    type: object
                    additionalProperties:
                      maxLength: 63
                      pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                      type: string
                  units:
                    description: "Host pools only: systemd units."
                    type: array
                    items:
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: The unit's name. Units merge by name.
                          type: string
                        content:
                          description: "The text of the unit file. Default: the host's own unit file is kept."
                          type: string
                        dropins:
                          description: Files that amend the unit.
                          type: array
                          items:
                            required:
                            - name
                            - content
                            type: object
                            properties:
                              name:
                                description: The file's name. A unit's drop-ins merge by name.
                                maxLength: 200
                                pattern: "^([A-Za-z0-9_][-A-Za-z0-9_.]*\\.conf)$"
                                type: string
                              content:
                                description: The file's text.
                                type: string
                        mask:
                          description: "Stop the unit, and let nothing start it. Default: false."
                          type: boolean
                        enabled:
                          description: "Whether it runs, now and after a boot. Default: true, but a unit that has only dropins stays as it is."
                          type: boolean
                  certSANs:
                    description: "Talos pools only: names for the Talos API."
                    type: array
                    items:
                      maxLength: 253
                      pattern: "^((\\*\\.)?[-A-Za-z0-9_.:]+)$"
                      type: string
                  trust:
                    description: The CAs to trust.
                    type: object
                    properties:
                      system:
                        description: The system store's extra CAs, as canonical PEM.
                        type: string
                      registries:
                        description: Each registry's canonical PEM.
                        type: object
                        additionalProperties:
                          type: string
                      distrust:
                        description: The roots to withdraw, as canonical PEM.
                        type: string
                      verify:
                        description: Endpoints that prove system trust.
                        type: array
                        items:
                          type: string
                  files:
                    description: The files to write, by path.
                    type: array
                    items:
                      required:
                      - path
                      type: object
                      properties:
                        path:
                          description: Where the file goes. Files merge by path.
                          type: string
                        content:
                          description: The file's text.
                          type: string
                        contentBase64:
                          description: Binary content.
                          type: string
                        mode:
                          description: "In octal. Default: 0644."
                          type: string
                        owner:
                          description: "Host pools only: a user's name or number. Default: root."
                          x-kubernetes-int-or-string: true
                        group:
                          description: "Host pools only: a group's name or number. Default: root."
                          x-kubernetes-int-or-string: true
                        absent:
                          description: "Host pools only: remove any file at the path. It cannot be a directory."
                          type: boolean
                        onChange:
                          description: What makes a change take effect.
                          type: object
                          properties:
                            reload:
                              description: Units to reload.
                              type: array
                              items:
                                type: string
                            restart:
                              description: Units to restart.
                              type: array
                              items:
                                type: string
                            drain:
                              description: "Drain the node first. Default: false."
                              type: boolean
                            reboot:
                              description: "Drain the node, then ask for a reboot. Default: false."
                              type: boolean
                        sensitive:
                          description: "The content came from a Secret. Default: false."
                          type: boolean
                  talosPatches:
                    description: The Talos patches, in order.
                    type: array
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                  talos:
                    description: "Set where the hosts are Talos machines: what they are to run."
                    type: object
                    properties:
                      version:
                        description: "The Talos version. Default: each machine's own."
                        maxLength: 253
                        pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                        type: string
                      schematicID:
                        description: "Default: each machine's own."
                        maxLength: 253
                        pattern: "^([0-9a-fA-F]{64})$"
                        type: string
                      imageFactoryURL:
                        description: "Default: the factory in the machine's config, or else the public one."
                        type: string
                      installerImage:
                        description: An installer's repository. The version is its tag.
                        maxLength: 253
                        pattern: "^([a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+)$"
                        type: string
                      kubernetesVersion:
                        description: "The Kubernetes version. Default: each machine's own."
                        maxLength: 253
                        pattern: "^(v?1\\.[0-9]{1,3}\\.[0-9]{1,3}(-[a-z0-9.]+)?)$"
                        type: string
                      apiServersOnly:
                        description: "Of Kubernetes, only the API servers are upgraded yet. Default: false."
                        type: boolean
              hasSecret:
                description: "The masked values are in the Secret of the same name. Default: false."
                type: boolean
            description: What is wanted.
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: a revision is immutable; edit a layer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: NodePool
    plural: nodepools
    singular: nodepool
    shortNames:
    - pool
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Wanted
      type: integer
      jsonPath: .status.wanted
    - name: Updated
      type: integer
      jsonPath: .status.updated
    - name: Healthy
      type: integer
      jsonPath: .status.ready
    - name: Revision
      type: string
      jsonPath: .status.revision
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Linux hosts or Talos machines that share one config revision.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            x-kubernetes-validations:
            - rule: "(has(self.hosts) ? 1 : 0) + (has(self.talos) ? 1 : 0) == 1"
              message: set exactly one of hosts, talos
            properties:
              hosts:
                description: Linux hosts or existing Talos machines, changed in place.
                required:
                - selector
                type: object
                properties:
                  selector:
                    description: Selects the pool's Hosts by label.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be present.
                        type: object
                        additionalProperties:
                          maxLength: 63
                          pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                          type: string
                      matchExpressions:
                        description: Tests that must pass.
                        type: array
                        items:
                          required:
                          - key
                          - operator
                          type: object
                          properties:
                            key:
                              description: The label to test.
                              maxLength: 317
                              pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
                              type: string
                            operator:
                              description: The test.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              type: array
                              items:
                                maxLength: 63
                                pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                                type: string
                  onDrift:
                    description: "What to do about a hand edit to a managed file. A Talos machine is repaired only if this is written out. Default: Repair."
                    enum:
                    - Repair
                    - Report
                    type: string
                  runtimeConfig:
                    description: "Whether to set containerd's config_path where it is needed. Default: Manage."
                    enum:
                    - Manage
                    - Report
                    type: string
                  joinTaint:
                    description: "Removes the taint nodesmith.dev/unconfigured from a Node once its Host is Ready. Default: false."
                    type: boolean
                  talos:
                    description: The hosts are Talos machines, changed through the Talos API.
                    required:
                    - talosconfig
                    type: object
                    properties:
                      version:
                        description: "The Talos version. Default: each machine's own."
                        maxLength: 253
                        pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                        type: string
                      schematicID:
                        description: "Default: each machine's own."
                        maxLength: 253
                        pattern: "^([0-9a-fA-F]{64})$"
                        type: string
                      imageFactoryURL:
                        description: "Default: the factory in the machine's config, or else the public one."
                        type: string
                      installerImage:
                        description: An installer's repository. The version is its tag.
                        maxLength: 253
                        pattern: "^([a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+)$"
                        type: string
                      kubernetesVersion:
                        description: "The Kubernetes version. Default: each machine's own."
                        maxLength: 253
                        pattern: "^(v?1\\.[0-9]{1,3}\\.[0-9]{1,3}(-[a-z0-9.]+)?)$"
                        type: string
                      talosconfig:
                        description: A talosconfig with the role os:admin.
                        type: object
                        x-kubernetes-validations:
                        - rule: "(has(self.secret) ? 1 : 0) + (has(self.file) ? 1 : 0) == 1"
                          message: set exactly one of secret, file
                        properties:
                          secret:
                            description: A Secret that holds it.
                            required:
                            - name
                            - key
                            type: object
                            properties:
                              name:
                                description: The object's name, in this namespace.
                                maxLength: 253
                                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                                type: string
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                pattern: "^([-._a-zA-Z0-9]+)$"
                                type: string
                          file:
                            description: "On one machine: its path."
                            maxLength: 1024
                            pattern: "^([^\\x00-\\x1f]+)$"
                            type: string
                          context:
                            description: "Default: its current context."
                            maxLength: 1024
                            pattern: "^([^\\x00-\\x1f]+)$"
                            type: string
              talos:
                description: Talos VMs, replaced on a change.
                required:
                - cluster
                - kubernetesVersion
                - osImage
                - machine
                - join
                type: object
                x-kubernetes-validations:
                - rule: "(has(self.replicas) ? 1 : 0) + (has(self.autoscale) ? 1 : 0) <= 1"
                  message: set at most one of replicas, autoscale
                properties:
                  cluster:
                    description: The Cluster API Cluster, in this namespace.
                    maxLength: 63
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                    type: string
                  kubernetesVersion:
                    description: The kubelet's version.
                    maxLength: 253
                    pattern: "^(v?1\\.[0-9]{1,3}\\.[0-9]{1,3}(-[a-z0-9.]+)?)$"
                    type: string
                  replicas:
                    description: "The number of machines. Default: as many as there are now, or 1 for a new pool."
                    maximum: 10000
                    minimum: 0
                    type: integer
                  autoscale:
                    description: Bounds for an autoscaler.
                    required:
                    - min
                    - max
                    type: object
                    properties:
                      min:
                        description: The fewest machines.
                        maximum: 10000
                        minimum: 0
                        type: integer
                      max:
                        description: The most machines.
                        maximum: 10000
                        minimum: 0
                        type: integer
                  osImage:
                    description: Where each machine's disk comes from.
                    type: object
                    x-kubernetes-validations:
                    - rule: "(has(self.builtin) ? 1 : 0) + (has(self.factory) ? 1 : 0) == 1"
                      message: set exactly one of builtin, factory
                    properties:
                      builtin:
                        description: Clone a GoldenImage for each machine.
                        required:
                        - image
                        type: object
                        properties:
                          image:
                            description: The GoldenImage to clone, as NAME or NAMESPACE/NAME.
                            maxLength: 256
                            pattern: "^(([a-z0-9][-a-z0-9]{0,62}/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                            type: string
                          version:
                            description: Its Talos version, if the GoldenImage comes from a `url`.
                            maxLength: 253
                            pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                            type: string
                          schematicID:
                            description: Its schematic's id, if the GoldenImage comes from a `url`.
                            maxLength: 253
                            pattern: "^([0-9a-fA-F]{64})$"
                            type: string
                      factory:
                        description: Import the image from an Image Factory for each machine.
                        required:
                        - version
                        type: object
                        properties:
                          version:
                            description: The Talos version.
                            maxLength: 253
                            pattern: "^(v?[0-9]+\\.[0-9]+\\.[0-9]+(-[-.a-z0-9]+)?)$"
                            type: string
                          schematicID:
                            description: "The id of an Image Factory schematic. Default: Talos with no customization."
                            maxLength: 253
                            pattern: "^([0-9a-fA-F]{64})$"
                            type: string
                          schematic:
                            description: The schematic itself, from which the id is worked out.
                            type: object
                            properties:
                              owner:
                                description: The user that an authenticated factory adds.
                                type: string
                              overlay:
                                description: Support for a board.
                                required:
                                - image
                                - name
                                type: object
                                properties:
                                  image:
                                    description: The overlay's container image.
                                    type: string
                                  name:
                                    description: The overlay's name in that image.
                                    type: string
                                  options:
                                    description: The overlay's own options.
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                              customization:
                                description: What to build in.
                                type: object
                                properties:
                                  embeddedMachineConfiguration:
                                    description: Config to build in.
                                    type: string
                                  extraKernelArgs:
                                    description: Kernel arguments to add.
                                    type: array
                                    items:
                                      type: string
                                  meta:
                                    description: First values of the META partition.
                                    type: array
                                    items:
                                      required:
                                      - key
                                      - value
                                      type: object
                                      properties:
                                        key:
                                          description: The key in the META partition.
                                          maximum: 255
                                          minimum: 0
                                          type: integer
                                        value:
                                          description: Its first value.
                                          type: string
                                  systemExtensions:
                                    description: Extensions.
                                    type: object
                                    properties:
                                      officialExtensions:
                                        description: Extensions, in hashed order.
                                        type: array
                                        items:
                                          type: string
                                  bootloader:
                                    description: The boot loader; unset lets the factory choose.
                                    enum:
                                    - dual-boot
                                    - sd-boot
                                    - grub
                                    type: string
                                  secureboot:
                                    description: Secure Boot options.
                                    type: object
                                    properties:
                                      enrollKeys:
                                        description: When systemd-boot enrolls the keys.
                                        type: string
                                      includeWellKnownCertificates:
                                        description: "Also enroll the well-known UEFI certificates. Default: false."
                                        type: boolean
                                  diskImage:
                                    description: Disk image options.
                                    type: object
                                    properties:
                                      sectorSize:
                                        description: "The disk's sector size in bytes. Default: 0."
                                        minimum: 0
                                        type: integer
                          arch:
                            description: "The CPU architecture. Default: amd64."
                            enum:
                            - amd64
                            - arm64
                            type: string
                          platform:
                            description: "The Talos platform, which decides where a machine looks for its config. Default: openstack."
                            maxLength: 63
                            pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                            type: string
                          imageFactoryURL:
                            description: "The Image Factory's URL. Default: the public one."
                            type: string
                          trustBundle:
                            description: The TrustBundle with the factory's CA, for CDI's imports.
                            maxLength: 317
                            pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                            type: string
                      installerRepository:
                        description: "The repository that holds the installer images, as SCHEMATIC:VERSION. Default: the factory's."
                        maxLength: 253
                        pattern: "^([a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+)$"
                        type: string
                  machine:
                    description: The VM.
                    type: object
                    properties:
                      cpu:
                        description: Cores.
                        maximum: 1024
                        minimum: 1
                        type: integer
                      memory:
                        description: Guest memory.
                        pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                        type: string
                      instanceType:
                        description: A VirtualMachineClusterInstancetype, instead of cpu and memory.
                        maxLength: 253
                        pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                        type: string
                      disk:
                        description: "The size of the system disk. Default: 20Gi."
                        pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                        type: string
                      storageClass:
                        description: "The system disk's StorageClass. Default: the GoldenImage's."
                        maxLength: 253
                        pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                        type: string
                      gpus:
                        description: GPUs to pass through.
                        type: array
                        items:
                          required:
                          - name
                          type: object
                          properties:
                            name:
                              description: The device's resource name, such as nvidia.com/AD102GL.
                              maxLength: 317
                              pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
                              type: string
                      roles:
                        description: Each role gives the Node and the VM's pod the label node-role.kubernetes.io/ROLE.
                        type: array
                        items:
                          maxLength: 63
                          pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                          type: string
                      kubelet:
                        description: The CPU and memory that the kubelet keeps from pods. `{}` works them out from the VM's size.
                        type: object
                        properties:
                          systemReservedCpu:
                            description: "Default: 5% of the VM's CPU, but from 50m to 500m."
                            pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                            type: string
                          kubeReservedCpu:
                            description: "Default: 5% of the VM's CPU, but from 50m to 500m."
                            pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                            type: string
                          systemReservedMemory:
                            description: "Default: 5% of the VM's memory, but from 256Mi to 1Gi."
                            pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                            type: string
                          kubeReservedMemory:
                            description: "Default: 5% of the VM's memory, but from 256Mi to 1Gi."
                            pattern: "^([0-9]{1,22}(\\.[0-9]{0,9})?|\\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
                            type: string
                          evictionHardMemory:
                            description: "Evict pods at once when less memory than this is free. Default: 7%."
                            maxLength: 253
                            pattern: "^([0-9]{1,2}(\\.[0-9]+)?%|[0-9]{1,15}([KMGT]i|[kMGT])?)$"
                            type: string
                          evictionSoftMemory:
                            description: "Evict pods after a grace period when less memory than this is free. Default: 10%."
                            maxLength: 253
                            pattern: "^([0-9]{1,2}(\\.[0-9]+)?%|[0-9]{1,15}([KMGT]i|[kMGT])?)$"
                            type: string
                      patch:
                        description: A JSON merge patch of the VirtualMachine.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                  join:
                    description: Where the base machine config comes from.
                    type: object
                    x-kubernetes-validations:
                    - rule: "(has(self.secret) ? 1 : 0) + (has(self.generate) ? 1 : 0) + (has(self.cozystack) ? 1 : 0) == 1"
                      message: set exactly one of secret, generate, cozystack
                    properties:
                      secret:
                        description: A Secret with a whole worker config.
                        required:
                        - name
                        - key
                        type: object
                        properties:
                          name:
                            description: The object's name, in this namespace.
                            maxLength: 253
                            pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                            type: string
                          key:
                            description: The key that holds the value.
                            maxLength: 253
                            pattern: "^([-._a-zA-Z0-9]+)$"
                            type: string
                      generate:
                        description: The bootstrap provider makes the config; layers are patches.
                        type: object
                      cozystack:
                        description: Built from a Kamaji cluster's Secrets and Services.
                        type: object
                        properties:
                          clusterDomain:
                            description: "The management cluster's DNS domain. Default: cozy.local."
                            type: string
                          dnsDomain:
                            description: "The workload cluster's DNS domain. Default: cluster.local."
                            type: string
                          apiServerAddress:
                            description: "The API server's IP address. Default: that of the cluster's Service."
                            type: string
                          nameserver:
                            description: "The DNS server's IP address. Default: that of the Service kube-system/kube-dns."
                            type: string
                          podSubnets:
                            description: "These must match the Cluster's spec.clusterNetwork. Default: [\"10.243.0.0/16\"]."
                            type: array
                            items:
                              type: string
                          serviceSubnets:
                            description: "These must match the Cluster's spec.clusterNetwork. Default: [\"10.95.0.0/16\"]."
                            type: array
                            items:
                              type: string
                  healthCheck:
                    description: When a machine is replaced as unhealthy.
                    type: object
                    properties:
                      maxUnhealthy:
                        description: "If more machines than this are unhealthy, none is replaced. Default: 50%."
                        x-kubernetes-int-or-string: true
                      nodeStartupTimeout:
                        description: "How long a machine may take to get its disk and join. 0s means no limit. Default: 20m."
                        pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                        type: string
                      readyUnknownTimeout:
                        description: "How long a Node's Ready condition may be Unknown before its machine is replaced. Default: 5m."
                        pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                        type: string
                      readyFalseTimeout:
                        description: "How long a Node may be NotReady before its machine is replaced. Default: 10m."
                        pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                        type: string
                  configVersion:
                    description: Write the config in the format of this older Talos, if the bootstrap provider needs it.
                    maxLength: 253
                    pattern: "^(v1\\.[0-9]{1,3})$"
                    type: string
              rollout:
                description: How a change is rolled out to the machines.
                type: object
                properties:
                  maxUnavailable:
                    description: "How many may be down at once. Default: 1 host, or 0 machines."
                    x-kubernetes-int-or-string: true
                  maxSurge:
                    description: "Talos pools: how many extra machines may exist. Default: 1."
                    x-kubernetes-int-or-string: true
                  paused:
                    description: "Holds a change back. Default: false."
                    type: boolean
                  progressDeadline:
                    description: "How long without progress before the pool is Stalled. Default: 15m."
                    pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                    type: string
                  canary:
                    description: "Host pools: how many go first, before the rest follow."
                    x-kubernetes-int-or-string: true
                  soak:
                    description: How long the first must stay healthy before the rest follow.
                    pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                    type: string
                  windows:
                    description: "When a restart, drain, reboot or replacement may begin. Default: at any time."
                    maxItems: 32
                    type: array
                    items:
                      required:
                      - start
                      - duration
                      type: object
                      properties:
                        days:
                          description: "The days on which it opens. Default: every day."
                          minItems: 1
                          type: array
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                        start:
                          description: When it opens, as HH:MM.
                          maxLength: 253
                          pattern: "^(([01]?[0-9]|2[0-3]):[0-5][0-9])$"
                          type: string
                        duration:
                          description: How long it stays open, from 1m to 168h.
                          pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                          type: string
                        timeZone:
                          description: "The zone of the days and the start. Default: UTC."
                          maxLength: 64
                          pattern: "^([A-Z][-+\\w]*(/[-+\\w]+)*)$"
                          type: string
                  onFailure:
                    description: "Whether a failure stops the rollout or returns to the last good revision. Default: Halt."
                    enum:
                    - Halt
                    - RollBack
                    type: string
                  pin:
                    description: A kept revision to run, whatever the layers say.
                    maxLength: 253
                    pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                    type: string
                  historyLimit:
                    description: How many earlier revisions to keep.
                    maximum: 50
                    minimum: 0
                    type: integer
              deletionPolicy:
                description: "Talos pools: whether deleting the pool deletes its machines. Default: Orphan."
                enum:
                - Orphan
                - Delete
                type: string
            description: What is wanted.
          status:
            type: object
            properties:
              configTemplate:
                description: The wanted TalosConfigTemplate.
                type: string
              machineTemplate:
                description: The wanted KubevirtMachineTemplate.
                type: string
              nodeRevision:
                description: What each Node's nodesmith.dev/revision annotation must say.
                type: string
              validatedBy:
                description: Which checks the wanted machine config has passed.
                type: array
                items:
                  enum:
                  - nodesmith
                  - talosctl
                  type: string
              lastProgressTime:
                description: "Talos pools: when the progress deadline last started."
                type: string
              evidence:
                description: "Delivered: built from the templates. Loaded: each Node shows the revision."
                enum:
                - Delivered
                - Loaded
                - Verified
                type: string
              unavailable:
                description: "Host pools: how many are changing, failed, unready or silent."
                type: integer
              lastGoodRevision:
                description: The last revision that was Ready on every machine, after spec.rollout.soak had passed.
                type: string
              history:
                description: Kept revisions, newest first.
                type: array
                items:
                  required:
                  - revision
                  type: object
                  properties:
                    revision:
                      description: The name that spec.rollout.pin takes.
                      type: string
                    renderedConfig:
                      description: The RenderedConfig's name, if it differs from revision because an earlier entry has the same config with other templates.
                      type: string
                    startedAt:
                      description: When its latest rollout started.
                      type: string
                    result:
                      description: "How that rollout ended. Default: RollingOut."
                      enum:
                      - RollingOut
                      - Good
                      - Failed
                      - Superseded
                      type: string
                    goodAt:
                      description: When every machine was last found Ready on it, after spec.rollout.soak had passed.
                      type: string
                    talos:
                      description: "Talos pools: its templates."
                      required:
                      - configTemplate
                      - machineTemplate
                      - kubernetesVersion
                      - nodeRevision
                      type: object
                      properties:
                        configTemplate:
                          description: The TalosConfigTemplate.
                          type: string
                        machineTemplate:
                          description: The KubevirtMachineTemplate.
                          type: string
                        kubernetesVersion:
                          description: The Kubernetes version that the kubelets run.
                          type: string
                        talosVersion:
                          description: The Talos version that the machines boot, if known.
                          type: string
                        nodeRevision:
                          description: The value of each Node's nodesmith.dev/revision annotation.
                          type: string
                        annotations:
                          description: The annotations of the MachineDeployment.
                          type: object
                          additionalProperties:
                            type: string
              soak:
                description: How far the canaries have got.
                required:
                - revision
                type: object
                properties:
                  revision:
                    description: The revision being tried on the canaries, the machines that get a change first.
                    type: string
                  since:
                    description: The time since which all canaries have been healthy.
                    type: string
                  relapsedAt:
                    description: When a canary stopped being healthy.
                    type: string
                  passed:
                    description: Whether the canaries have passed, so that the other machines may follow.
                    type: boolean
              rolledBack:
                description: Why the pool was rolled back. It is cleared when the pool's layers change.
                required:
                - revision
                - cause
                type: object
                properties:
                  revision:
                    description: The revision that failed.
                    type: string
                  cause:
                    description: How it failed, and where.
                    required:
                    - reason
                    - seen
                    - subject
                    type: object
                    properties:
                      reason:
                        description: The kind of cause.
                        type: string
                      seen:
                        description: What was seen.
                        type: string
                      fix:
                        description: What to do. Empty where waiting is enough.
                        type: string
                      subject:
                        description: The object at fault, as KIND/NAMESPACE/NAME.
                        type: string
                      server:
                        description: The server at fault, if there is one.
                        type: string
                      ofSetup:
                        description: "A Host's set-up is at fault. Default: false."
                        type: boolean
                      commands:
                        description: The commands in the fix and in the conditions' message.
                        type: array
                        items:
                          required:
                          - words
                          type: object
                          properties:
                            words:
                              description: The program and its arguments.
                              type: array
                              items:
                                type: string
                            target:
                              description: The flags that choose the store.
                              type: array
                              items:
                                type: string
              waitingUntil:
                description: When the present wait ends.
                type: string
              unmatchedLayers:
                description: "Host pools: layers whose hosts or hostSelector matches none of the pool's Hosts."
                type: array
                items:
                  type: string
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              revision:
                description: The wanted RenderedConfig.
                type: string
              wanted:
                description: How many machines there should be.
                type: integer
              updated:
                description: How many have the wanted revision.
                type: integer
              ready:
                description: How many have it and are healthy.
                type: integer
              stage:
                description: Its place in a RolloutPolicy.
                required:
                - policy
                - name
                type: object
                properties:
                  policy:
                    description: The RolloutPolicy, as NAMESPACE/NAME.
                    type: string
                  name:
                    description: The pool's stage in it.
                    type: string
                  inputs:
                    description: The inputs with which the pool last stayed Ready for its stage's soak time, or else those that it began with.
                    type: object
                    additionalProperties:
                      type: string
                  soaked:
                    description: "Whether the soak time has passed with those inputs. Default: false."
                    type: boolean
                  soakUntil:
                    description: When the soak time ends for newer inputs.
                    type: string
                  request:
                    description: The change that it asks the policy to let through.
                    required:
                    - since
                    - changed
                    type: object
                    properties:
                      since:
                        description: When the pool first asked to roll this change out.
                        type: string
                      changed:
                        description: The new hash of each input that changed.
                        type: object
                        additionalProperties:
                          type: string
              warnings:
                description: Settings that may not work as intended, and fixes from a newer nodesmith that wait for the pool's next change.
                type: array
                items:
                  type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hosts.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: Host
    plural: hosts
    singular: host
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Revision
      type: string
      jsonPath: .status.revision
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: One Linux or Talos machine, or a directory that stands for a Linux one.
        required:
        - metadata
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            x-kubernetes-validations:
            - rule: "(has(self.root) ? 1 : 0) + (has(self.address) ? 1 : 0) <= 1"
              message: set at most one of root, address
            properties:
              root:
                description: "On one machine: a directory, or `/` for the machine itself."
                maxLength: 1024
                pattern: "^([^\\x00-\\x1f]+)$"
                type: string
              address:
                description: A Talos machine's HOST[:PORT]. On a cluster, the default is its Node's.
                type: string
              decision:
                description: The answer to status.talos.question. `resolve` writes it.
                maxLength: 253
                pattern: "^((keep|overwrite|retry):[0-9a-f]{10})$"
                type: string
              desiredRevision:
                description: The RenderedConfig to apply. The rollout writes it.
                maxLength: 253
                pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"
                type: string
              onDrift:
                description: "The pool's drift policy. The rollout writes it. Default: Repair."
                enum:
                - Repair
                - Report
                type: string
              runtimeConfig:
                description: "Whether containerd's config_path may be set. The rollout writes it. Default: Manage."
                enum:
                - Manage
                - Report
                type: string
            description: What is wanted.
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              revision:
                description: What the host has, by evidence.
                type: string
              evidence:
                description: What was seen, part by part.
                type: array
                items:
                  description: How far one part of the revision has got.
                  required:
                  - path
                  - level
                  type: object
                  properties:
                    path:
                      description: The part, such as files, sysctls, units, proxy or registry.
                      type: string
                    level:
                      description: Read back; read by its consumer; or shown by a handshake.
                      enum:
                      - Delivered
                      - Loaded
                      - Verified
                      type: string
                    target:
                      description: The endpoint, as HOST[:PORT].
                      type: string
                    consumer:
                      description: containerd, crio or docker.
                      type: string
              drifted:
                description: What differs from the revision now.
                type: array
                items:
                  type: string
              repaired:
                description: What the last repair of drift put back.
                type: array
                items:
                  type: string
              warnings:
                description: Corrections that wait for a change.
                type: array
                items:
                  type: string
              trusted:
                description: The CAs that the host trusts.
                type: object
                properties:
                  files:
                    description: The files that hold trusted CAs.
                    type: array
                    items:
                      required:
                      - path
                      - scope
                      - certificates
                      type: object
                      properties:
                        path:
                          description: The file. A directory, ending in `/`, stands for many.
                          type: string
                        scope:
                          description: Read as system roots; taken in by the family's tool; or read for a registry.
                          enum:
                          - system
                          - anchor
                          - registry
                          type: string
                        certificates:
                          description: In base64, 4 bytes of each certificate's SHA-256 and 4 of its public key's.
                          type: string
                  running:
                    description: What runtimes may still hold.
                    type: array
                    items:
                      required:
                      - program
                      - process
                      type: object
                      properties:
                        program:
                          description: A running container runtime.
                          type: string
                        process:
                          description: Changes when it restarts.
                          type: string
                        certificates:
                          description: The system roots that have left the disk since. In base64, 4 bytes of each certificate's SHA-256 and 4 of its public key's.
                          type: string
                  unread:
                    description: What could not be searched, and why.
                    type: array
                    items:
                      type: string
              configPathBy:
                description: "Who can make containerd read registry CAs and mirrors: the host's own config does, the agent must set config_path, or that config rules it out. `plan` reads it."
                enum:
                - Host
                - Agent
                - Nobody
                type: string
              sideEffects:
                description: What a change to each of these fields, or a repair of `drifted`, would run on this host. `plan` reads it.
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
              staticPods:
                description: What the kubelet says of the host's static pods.
                type: array
                items:
                  description: What the kubelet says of one static pod.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: NAMESPACE/NAME, with the node's name at the end.
                      type: string
                    phase:
                      description: "Unknown while the kubelet cannot be asked. Default: Unknown."
                      type: string
                    ready:
                      description: "The pod's Ready condition. Default: Unknown."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    source:
                      description: "`http` or `file`."
                      type: string
                    hash:
                      description: Which version of the pod this is.
                      type: string
                    restarts:
                      description: "How often its containers were restarted. Default: 0."
                      type: integer
                    message:
                      description: Why it is not Ready.
                      type: string
                    failing:
                      description: "It crashes, or cannot be started. Default: false."
                      type: boolean
              talos:
                description: What a Talos machine runs.
                required:
                - version
                - role
                - bootID
                type: object
                properties:
                  version:
                    description: The Talos version that it runs.
                    type: string
                  schematicID:
                    description: The schematic of its image.
                    type: string
                  role:
                    description: Its machine type.
                    enum:
                    - controlplane
                    - worker
                    type: string
                  nodeName:
                    description: The name of its Node.
                    type: string
                  apiServerVersion:
                    description: As its config has it.
                    type: string
                  kubeletVersion:
                    description: As its config has it.
                    type: string
                  bootID:
                    description: Changes with each boot.
                    type: string
                  question:
                    description: Identifies the hand edit or failure that waits for a decision.
                    type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolloutpolicies.nodesmith.dev
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodesmith.dev
  scope: Namespaced
  names:
    kind: RolloutPolicy
    plural: rolloutpolicies
    singular: rolloutpolicy
    categories:
    - nodesmith
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Pools
      type: integer
      jsonPath: .status.pools
    - name: Stage
      type: string
      jsonPath: .status.stage
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Orders a change that reaches several pools.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            required:
            - stages
            type: object
            properties:
              namespaces:
                description: Other namespaces whose pools it also orders. Only a policy in the namespace where nodesmith is installed may set this.
                type: array
                items:
                  maxLength: 253
                  pattern: "^([-a-z0-9.*?]+)$"
                  type: string
              stages:
                description: The stages, in order. A pool belongs to the first that selects it.
                maxItems: 32
                minItems: 1
                type: array
                items:
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - rule: "(has(self.pools) ? 1 : 0) + (has(self.poolSelector) ? 1 : 0) == 1"
                    message: set exactly one of pools, poolSelector
                  properties:
                    name:
                      description: Names the stage in status and messages.
                      maxLength: 63
                      pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$"
                      type: string
                    pools:
                      description: The pools in this stage, by name or pattern.
                      minItems: 1
                      type: array
                      items:
                        maxLength: 253
                        pattern: "^([-a-z0-9.*?]+)$"
                        type: string
                    poolSelector:
                      description: The pools in this stage, by label.
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that must all be present.
                          type: object
                          additionalProperties:
                            maxLength: 63
                            pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                            type: string
                        matchExpressions:
                          description: Tests that must pass.
                          type: array
                          items:
                            required:
                            - key
                            - operator
                            type: object
                            properties:
                              key:
                                description: The label to test.
                                maxLength: 317
                                pattern: "^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
                                type: string
                              operator:
                                description: The test.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                type: array
                                items:
                                  maxLength: 63
                                  pattern: "^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$"
                                  type: string
                    namespaces:
                      description: Takes pools from only these of the policy's namespaces.
                      type: array
                      items:
                        maxLength: 253
                        pattern: "^([-a-z0-9.*?]+)$"
                        type: string
                    soak:
                      description: How long its pools stay Ready before later stages follow.
                      pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                      type: string
                    maxConcurrent:
                      description: How many of its pools take one change at once.
                      minimum: 1
                      type: integer
                    windows:
                      description: "When its pools may be disrupted. Default: at any time."
                      maxItems: 32
                      type: array
                      items:
                        required:
                        - start
                        - duration
                        type: object
                        properties:
                          days:
                            description: "The days on which it opens. Default: every day."
                            minItems: 1
                            type: array
                            items:
                              enum:
                              - Mon
                              - Tue
                              - Wed
                              - Thu
                              - Fri
                              - Sat
                              - Sun
                              type: string
                          start:
                            description: When it opens, as HH:MM.
                            maxLength: 253
                            pattern: "^(([01]?[0-9]|2[0-3]):[0-5][0-9])$"
                            type: string
                          duration:
                            description: How long it stays open, from 1m to 168h.
                            pattern: "^([0-9]{1,6}(\\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
                            type: string
                          timeZone:
                            description: "The zone of the days and the start. Default: UTC."
                            maxLength: 64
                            pattern: "^([A-Z][-+\\w]*(/[-+\\w]+)*)$"
                            type: string
            description: What is wanted.
          status:
            type: object
            properties:
              observedGeneration:
                description: "The metadata.generation that this status describes. Default: -1."
                type: integer
              conditions:
                description: The Ready condition. While it is not True, there is also a Reconciling or a Stalled one.
                type: array
                items:
                  required:
                  - type
                  - status
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
              cause:
                description: Why the object is not Ready.
                required:
                - reason
                - seen
                - subject
                type: object
                properties:
                  reason:
                    description: The kind of cause.
                    type: string
                  seen:
                    description: What was seen.
                    type: string
                  fix:
                    description: What to do. Empty where waiting is enough.
                    type: string
                  subject:
                    description: The object at fault, as KIND/NAMESPACE/NAME.
                    type: string
                  server:
                    description: The server at fault, if there is one.
                    type: string
                  ofSetup:
                    description: "A Host's set-up is at fault. Default: false."
                    type: boolean
                  commands:
                    description: The commands in the fix and in the conditions' message.
                    type: array
                    items:
                      required:
                      - words
                      type: object
                      properties:
                        words:
                          description: The program and its arguments.
                          type: array
                          items:
                            type: string
                        target:
                          description: The flags that choose the store.
                          type: array
                          items:
                            type: string
              inputs:
                description: A hash of each other object that this status depends on, as it was last read.
                type: object
                additionalProperties:
                  type: string
              pools:
                description: How many pools it orders.
                type: integer
              stage:
                description: The first stage that has not finished.
                type: string
              stages:
                description: How far each stage has got.
                type: array
                items:
                  required:
                  - name
                  - pools
                  - ready
                  - waiting
                  type: object
                  properties:
                    name:
                      description: The stage.
                      type: string
                    pools:
                      description: How many pools it has.
                      type: integer
                    ready:
                      description: How many of them are Ready.
                      type: integer
                    waiting:
                      description: How many of them the policy holds back.
                      type: integer
                    soakUntil:
                      description: When its pools will have been Ready for as long as its soak asks.
                      type: string
              warnings:
                description: Stages that have no machines, or that any tenant can put a pool into.
                type: array
                items:
                  type: string
            description: What was observed.
            default:
              observedGeneration: -1
            x-kubernetes-preserve-unknown-fields: true
{{- end }}
