---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    gpuwright.io/version: '{{ .Chart.AppVersion }}'
    helm.sh/resource-policy: keep
  name: gpunodes.gpuwright.io
spec:
  group: gpuwright.io
  names:
    categories:
    - gpuwright
    kind: GPUNode
    listKind: GPUNodeList
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary.gpus
      name: GPUs
      type: string
    - jsonPath: .status.summary.product
      name: Product
      type: string
    - jsonPath: .status.driver.version
      name: Driver
      type: string
    - jsonPath: .status.driver.source
      name: Source
      priority: 1
      type: string
    - jsonPath: .status.injection.method
      name: Injection
      type: string
    - jsonPath: .status.platform.distribution
      name: Distribution
      priority: 1
      type: string
    - jsonPath: .status.runtime.name
      name: Runtime
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 1
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUNode is the state of one GPU node, named after its Node. gpuwright
          writes all of it but spec.orders and spec.test.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: GPUNodeSpec is what the policies ask of this node's agent.
            properties:
              allocation:
                description: Allocation is the way in which pods are given a node's
                  GPUs.
                enum:
                - DevicePlugin
                - DRA
                type: string
              driver:
                description: NodeDriver is what the controller has made of a driver
                  policy for one node.
                properties:
                  change:
                    description: Change is the ID of the maintenance that takes a
                      node to the target.
                    type: string
                  fallback:
                    description: Fallback is the driver that the node has until it
                      has proven the target.
                    properties:
                      drm:
                        description: DRM also loads nvidia-drm, which gives pods the
                          devices in /dev/dri.
                        type: boolean
                      gpuDirect:
                        description: |-
                          GPUDirect turns on kernel modules through which other devices reach a GPU's memory. RDMA through dma-buf needs none.
                          A driver that gpuwright installs is built with them. With a host's driver, the host has to have them.
                        properties:
                          gdrCopy:
                            description: GDRCopy loads gdrdrv, and gives GPU pods
                              its device.
                            type: boolean
                          peerMemory:
                            description: PeerMemory loads nvidia-peermem, for RDMA
                              without dma-buf. It needs the host's or the Network
                              Operator's OFED, for which a build waits.
                            type: boolean
                          storage:
                            description: Storage loads nvidia-fs for GPUDirect Storage,
                              and gives GPU pods its devices. It needs the open kernel
                              modules.
                            type: boolean
                        type: object
                      image:
                        description: |-
                          Image is a repository, with no tag, whose images are tagged as those of nvcr.io/nvidia/driver are.
                          It is taken to have an image for any OS, and to sign its modules if the kernel needs that.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: must be a repository with no tag, such as registry.example.com/nvidia/driver;
                            the tag follows from the version and each node's OS
                          rule: self.matches('^[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$')
                      kernel:
                        description: Kernel is the release that the pod is for.
                        type: string
                      kernelModule:
                        description: KernelModule follows from the node's cards if
                          left out.
                        enum:
                        - Open
                        - Proprietary
                        type: string
                      licenseSecret:
                        description: |-
                          LicenseSecret names, as name, a Secret with the keys gridd.conf and client_configuration_token.tok, for an image with a vGPU guest driver.
                          A new token needs a new name.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      moduleParameters:
                        description: ModuleParameters has lists of name=value for
                          the kernel modules, under the keys nvidia, uvm, modeset
                          and drm.
                        properties:
                          drm:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          modeset:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          nvidia:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          uvm:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      pod:
                        description: Pod names the pod's DaemonSet. It is left out
                          where there can be no such pod, or not yet.
                        type: string
                      precompiled:
                        description: |-
                          Precompiled uses images that are built for one Ubuntu kernel. Their modules are signed, so they load under Secure Boot,
                          and they need no package mirror. Only the version's branch counts then.
                        type: boolean
                      signingSecret:
                        description: SigningSecret names, as name, a Secret of type
                          kubernetes.io/tls whose RSA key signs the modules. A new
                          key needs a new name.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      source:
                        description: Source is Build or Registry for a pod that only
                          fills the node's cache. It is left out for NVIDIA's image,
                          which also loads the driver.
                        maxLength: 32
                        type: string
                      version:
                        description: Version is a whole version in quotes, such as
                          "580.178.04". Without it, a node keeps the version that
                          it has, and a new node gets the default for its cards.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a driver version, such as 580.178.04
                          rule: self.matches('^[1-9][0-9]{2}([.][0-9]+){0,2}$')
                    type: object
                  gpuDirect:
                    description: GPUDirect is for a host's driver. One of gpuwright's
                      has its own in its choice.
                    properties:
                      gdrCopy:
                        description: GDRCopy loads gdrdrv, and gives GPU pods its
                          device.
                        type: boolean
                      peerMemory:
                        description: PeerMemory loads nvidia-peermem, for RDMA without
                          dma-buf. It needs the host's or the Network Operator's OFED,
                          for which a build waits.
                        type: boolean
                      storage:
                        description: Storage loads nvidia-fs for GPUDirect Storage,
                          and gives GPU pods its devices. It needs the open kernel
                          modules.
                        type: boolean
                    type: object
                  mode:
                    description: DriverMode says where a node's driver may come from.
                      In every mode, a driver on the host wins.
                    enum:
                    - Auto
                    - Host
                    - Managed
                    type: string
                  next:
                    description: Next is the node's driver for the kernel that it
                      will boot next.
                    properties:
                      drm:
                        description: DRM also loads nvidia-drm, which gives pods the
                          devices in /dev/dri.
                        type: boolean
                      gpuDirect:
                        description: |-
                          GPUDirect turns on kernel modules through which other devices reach a GPU's memory. RDMA through dma-buf needs none.
                          A driver that gpuwright installs is built with them. With a host's driver, the host has to have them.
                        properties:
                          gdrCopy:
                            description: GDRCopy loads gdrdrv, and gives GPU pods
                              its device.
                            type: boolean
                          peerMemory:
                            description: PeerMemory loads nvidia-peermem, for RDMA
                              without dma-buf. It needs the host's or the Network
                              Operator's OFED, for which a build waits.
                            type: boolean
                          storage:
                            description: Storage loads nvidia-fs for GPUDirect Storage,
                              and gives GPU pods its devices. It needs the open kernel
                              modules.
                            type: boolean
                        type: object
                      image:
                        description: |-
                          Image is a repository, with no tag, whose images are tagged as those of nvcr.io/nvidia/driver are.
                          It is taken to have an image for any OS, and to sign its modules if the kernel needs that.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: must be a repository with no tag, such as registry.example.com/nvidia/driver;
                            the tag follows from the version and each node's OS
                          rule: self.matches('^[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$')
                      kernel:
                        description: Kernel is the release that the pod is for.
                        type: string
                      kernelModule:
                        description: KernelModule follows from the node's cards if
                          left out.
                        enum:
                        - Open
                        - Proprietary
                        type: string
                      licenseSecret:
                        description: |-
                          LicenseSecret names, as name, a Secret with the keys gridd.conf and client_configuration_token.tok, for an image with a vGPU guest driver.
                          A new token needs a new name.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      moduleParameters:
                        description: ModuleParameters has lists of name=value for
                          the kernel modules, under the keys nvidia, uvm, modeset
                          and drm.
                        properties:
                          drm:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          modeset:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          nvidia:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          uvm:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      pod:
                        description: Pod names the pod's DaemonSet. It is left out
                          where there can be no such pod, or not yet.
                        type: string
                      precompiled:
                        description: |-
                          Precompiled uses images that are built for one Ubuntu kernel. Their modules are signed, so they load under Secure Boot,
                          and they need no package mirror. Only the version's branch counts then.
                        type: boolean
                      signingSecret:
                        description: SigningSecret names, as name, a Secret of type
                          kubernetes.io/tls whose RSA key signs the modules. A new
                          key needs a new name.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      source:
                        description: Source is Build or Registry for a pod that only
                          fills the node's cache. It is left out for NVIDIA's image,
                          which also loads the driver.
                        maxLength: 32
                        type: string
                      version:
                        description: Version is a whole version in quotes, such as
                          "580.178.04". Without it, a node keeps the version that
                          it has, and a new node gets the default for its cards.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a driver version, such as 580.178.04
                          rule: self.matches('^[1-9][0-9]{2}([.][0-9]+){0,2}$')
                    type: object
                  noCache:
                    type: boolean
                  nouveau:
                    description: NouveauPolicy says when a card is taken from the
                      kernel's own drivers, nouveau and nova.
                    enum:
                    - UnbindIfIdle
                    - Unbind
                    - Keep
                    type: string
                  target:
                    description: Target is set once the agent has found no driver
                      on the host.
                    properties:
                      drm:
                        description: DRM also loads nvidia-drm, which gives pods the
                          devices in /dev/dri.
                        type: boolean
                      gpuDirect:
                        description: |-
                          GPUDirect turns on kernel modules through which other devices reach a GPU's memory. RDMA through dma-buf needs none.
                          A driver that gpuwright installs is built with them. With a host's driver, the host has to have them.
                        properties:
                          gdrCopy:
                            description: GDRCopy loads gdrdrv, and gives GPU pods
                              its device.
                            type: boolean
                          peerMemory:
                            description: PeerMemory loads nvidia-peermem, for RDMA
                              without dma-buf. It needs the host's or the Network
                              Operator's OFED, for which a build waits.
                            type: boolean
                          storage:
                            description: Storage loads nvidia-fs for GPUDirect Storage,
                              and gives GPU pods its devices. It needs the open kernel
                              modules.
                            type: boolean
                        type: object
                      image:
                        description: |-
                          Image is a repository, with no tag, whose images are tagged as those of nvcr.io/nvidia/driver are.
                          It is taken to have an image for any OS, and to sign its modules if the kernel needs that.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: must be a repository with no tag, such as registry.example.com/nvidia/driver;
                            the tag follows from the version and each node's OS
                          rule: self.matches('^[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$')
                      kernel:
                        description: Kernel is the release that the pod is for.
                        type: string
                      kernelModule:
                        description: KernelModule follows from the node's cards if
                          left out.
                        enum:
                        - Open
                        - Proprietary
                        type: string
                      licenseSecret:
                        description: |-
                          LicenseSecret names, as name, a Secret with the keys gridd.conf and client_configuration_token.tok, for an image with a vGPU guest driver.
                          A new token needs a new name.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      moduleParameters:
                        description: ModuleParameters has lists of name=value for
                          the kernel modules, under the keys nvidia, uvm, modeset
                          and drm.
                        properties:
                          drm:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          modeset:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          nvidia:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          uvm:
                            items:
                              description: ModuleParameter is name=value.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be one name=value with no spaces or
                                  quotes, such as NVreg_EnableGpuFirmware=0
                                rule: self.matches('^[A-Za-z0-9_]+=[-A-Za-z0-9_.,:;=/]+$')
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      pod:
                        description: Pod names the pod's DaemonSet. It is left out
                          where there can be no such pod, or not yet.
                        type: string
                      precompiled:
                        description: |-
                          Precompiled uses images that are built for one Ubuntu kernel. Their modules are signed, so they load under Secure Boot,
                          and they need no package mirror. Only the version's branch counts then.
                        type: boolean
                      signingSecret:
                        description: SigningSecret names, as name, a Secret of type
                          kubernetes.io/tls whose RSA key signs the modules. A new
                          key needs a new name.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      source:
                        description: Source is Build or Registry for a pod that only
                          fills the node's cache. It is left out for NVIDIA's image,
                          which also loads the driver.
                        maxLength: 32
                        type: string
                      version:
                        description: Version is a whole version in quotes, such as
                          "580.178.04". Without it, a node keeps the version that
                          it has, and a new node gets the default for its cards.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a driver version, such as 580.178.04
                          rule: self.matches('^[1-9][0-9]{2}([.][0-9]+){0,2}$')
                    type: object
                type: object
              gpus:
                items:
                  description: GPURule says what to do with the GPUs that it matches.
                    One that sets nothing offers them whole.
                  properties:
                    hidden:
                      description: |-
                        Hidden keeps the GPUs from being offered to new pods. Pods that already have them keep them,
                        and any MIG layout and power limit stay.
                      type: boolean
                    match:
                      description: Match picks GPUs, which have to satisfy every field
                        that is set. Without it the rule matches all of them.
                      properties:
                        indices:
                          description: Indices are places in PCI address order, from
                            0. A lost card keeps its place.
                          items:
                            format: int32
                            maximum: 63
                            minimum: 0
                            type: integer
                          maxItems: 64
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        pciAddresses:
                          description: PCIAddresses are as sysfs (0000:3b:00.0) or
                            nvidia-smi (00000000:3B:00.0) writes them.
                          items:
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a full PCI address, such as 0000:3b:00.0
                              rule: self.matches('^[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}[.][0-7]$')
                          maxItems: 64
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        pciDeviceIDs:
                          description: PCIDeviceIDs name models, as `lspci -nn` prints
                            them after 10de.
                          items:
                            maxLength: 16
                            type: string
                            x-kubernetes-validations:
                            - message: must be four hexadecimal digits in quotes,
                                such as '20b5'
                              rule: self.matches('^[0-9a-fA-F]{4}$')
                          maxItems: 64
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        product:
                          description: |-
                            Product is a pattern for the whole product name, in which * stands for any text and ? for one character.
                            Case is ignored, and a space equals a hyphen.
                          maxLength: 96
                          type: string
                          x-kubernetes-validations:
                          - message: may hold letters, digits, spaces, - _ . and the
                              wildcards * and ?, such as *A100*
                            rule: self.matches('^[-A-Za-z0-9 _.*?]+$')
                        uuids:
                          description: UUIDs are as `nvidia-smi -L` prints them.
                          items:
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - message: must be a whole GPU UUID as nvidia-smi -L prints
                                it, starting with GPU-
                              rule: self.matches('^GPU-[0-9a-fA-F-]{36}$')
                          maxItems: 64
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                      type: object
                    memoryShares:
                      description: MemoryShares offers each GPU as shares of its memory.
                        A container cannot keep more than its shares.
                      properties:
                        enforcement:
                          description: |-
                            Enforcement is the least that a node has to have. With Driver, a node whose driver cannot limit memory refuses the rule.
                            With Agent, the default, each node uses the best that it has.
                          enum:
                          - Agent
                          - Driver
                          type: string
                        size:
                          description: |-
                            Size is that of one share, in Mi or Gi, such as 18Gi. A GPU offers as many as fit.
                            With DRA a claim may ask for any amount, and gets this much if it names none.
                          maxLength: 8
                          type: string
                          x-kubernetes-validations:
                          - message: must be a whole number of Gi or Mi, and at least
                              512Mi, such as 18Gi or 7400Mi
                            rule: self.matches('^([1-9][0-9]{0,3}Gi|(51[2-9]|5[2-9][0-9]|[6-9][0-9]{2}|[1-9][0-9]{3,5})Mi)$')
                      required:
                      - size
                      type: object
                    mig:
                      additionalProperties:
                        format: int32
                        type: integer
                      description: 'MIG splits each GPU into this many devices of
                        each profile, as in {1g.10gb: 7}.'
                      maxProperties: 7
                      minProperties: 1
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations:
                      - message: each key must be a profile as nvidia-smi mig -lgip
                          names it, such as 1g.10gb
                        rule: self.all(p, p.matches('^[1-7]g[.][0-9]{1,4}gb([-+.][a-z][a-z.]{0,11})?$'))
                      - message: 'each count must be at least 1: leave out a profile
                          that is not wanted'
                        rule: self.all(p, self[p] >= 1)
                      - message: 'a GPU has at most 7 compute slices, and these take
                          more: lower a count'
                        rule: '!self.all(p, p.matches(''^[1-7]g'')) || self.map(p,
                          int(p.charAt(0)) * self[p]).sum() <= 7'
                    migLayout:
                      description: |-
                        MIGLayout names a layout instead: all-<profile> for as many as fit, all-balanced, all-disabled to turn MIG off,
                        all-enabled to turn it on with no devices, existing to offer the devices that somebody else has made,
                        or on-demand to make a device for each DRA claim.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be all-<profile> (such as all-1g.10gb), all-balanced,
                          all-enabled, all-disabled, existing or on-demand
                        rule: self.matches('^(existing|on-demand|all-(disabled|enabled|balanced|[1-7]g[.][0-9]{1,4}gb([-+.][a-z][a-z.]{0,11})?))$')
                    migNaming:
                      description: MIGNaming names the MIG devices. Mixed, the default,
                        gives nvidia.com/mig-<profile>, with . for +. Single gives
                        nvidia.com/gpu.
                      enum:
                      - Single
                      - Mixed
                      type: string
                    mps:
                      description: MPS offers each GPU several times, to programs
                        that run on it at once under NVIDIA's Multi-Process Service.
                        It does not isolate them.
                      properties:
                        failRequestsGreaterThanOne:
                          description: FailRequestsGreaterThanOne refuses a container
                            that requests several replicas. They are for several processes,
                            and raise no limit of one.
                          type: boolean
                        placement:
                          description: Placement picks the GPU for a new pod. Spread,
                            the default, takes the one with the fewest replicas in
                            use, and Packed the one with the most.
                          enum:
                          - Spread
                          - Packed
                          type: string
                        replicas:
                          description: Replicas is how many times each GPU is offered.
                            Each process gets that part of the cores and of the memory.
                          format: int32
                          maximum: 48
                          type: integer
                          x-kubernetes-validations:
                          - message: 'must be at least 2: to offer a GPU whole, remove
                              mps'
                            rule: self >= 2
                      required:
                      - replicas
                      type: object
                    passthrough:
                      description: 'Passthrough binds each GPU to VFIO and offers
                        it to virtual machines, as in passthrough: {}. It waits for
                        the GPU''s pods to end.'
                      properties:
                        evenIfDisplay:
                          description: EvenIfDisplay also takes a card that has the
                            host's console or a connected display, which the host
                            then loses.
                          type: boolean
                        runtime:
                          description: |-
                            Runtime is KubeVirt by default, for which the resource is named after the card as NVIDIA's plugin does, such as nvidia.com/GA102GL_A10.
                            For Kata it is nvidia.com/pgpu. The rule's resourceName replaces either.
                          enum:
                          - KubeVirt
                          - Kata
                          type: string
                      type: object
                    powerLimitWatts:
                      description: |-
                        PowerLimitWatts has to be within the card's own range. It is set again after a reboot or a change by hand,
                        and the earlier limit comes back when the field is removed.
                      format: int32
                      maximum: 10000
                      minimum: 1
                      type: integer
                    resourceName:
                      description: ResourceName is what pods request, in place of
                        nvidia.com/gpu or nvidia.com/mig-<profile>.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: must be a domain other than kubernetes.io, a slash
                          and a name, such as nvidia.com/gpu.shared
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                          && !self.contains('kubernetes.io/') && !self.startsWith('requests.')
                    timeSlicing:
                      description: TimeSlicing offers each GPU, or each of its MIG
                        devices, several times. Slices do not isolate memory or faults.
                      properties:
                        failRequestsGreaterThanOne:
                          description: FailRequestsGreaterThanOne refuses a container
                            that requests several slices, which give it no larger
                            share of a GPU.
                          type: boolean
                        placement:
                          description: Placement picks the device for a new pod. Spread,
                            the default, takes the one with the fewest slices in use,
                            and Packed the one with the most.
                          enum:
                          - Spread
                          - Packed
                          type: string
                        replicas:
                          description: Replicas is how many times each device is offered.
                          format: int32
                          maximum: 256
                          type: integer
                          x-kubernetes-validations:
                          - message: 'must be at least 2: to offer a GPU whole, remove
                              timeSlicing'
                            rule: self >= 2
                      required:
                      - replicas
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: 'a hidden GPU is left alone: remove hidden, or else timeSlicing,
                      memoryShares, mps, resourceName, mig, migLayout and powerLimitWatts'
                    rule: '!has(self.hidden) || !self.hidden || !(has(self.timeSlicing)
                      || has(self.memoryShares) || has(self.mps) || has(self.resourceName)
                      || has(self.mig) || has(self.migLayout) || has(self.powerLimitWatts))'
                  - message: 'memoryShares divides a whole GPU: remove it, or else
                      timeSlicing, mig and migLayout'
                    rule: '!has(self.memoryShares) || !(has(self.timeSlicing) || has(self.mig)
                      || has(self.migLayout) && self.migLayout != ''all-disabled'')'
                  - message: 'mps divides a whole GPU: remove it, or else timeSlicing,
                      memoryShares, mig and migLayout'
                    rule: '!has(self.mps) || !(has(self.timeSlicing) || has(self.memoryShares)
                      || has(self.mig) || has(self.migLayout) && self.migLayout !=
                      ''all-disabled'')'
                  - message: 'mig and migLayout each give the whole layout: remove
                      one'
                    rule: '!(has(self.mig) && has(self.migLayout))'
                  - message: 'migNaming names MIG devices: add mig or migLayout, or
                      remove it'
                    rule: '!has(self.migNaming) || has(self.mig) || has(self.migLayout)'
                  - message: 'several MIG profiles cannot share one name: remove resourceName
                      and migNaming, or use one profile'
                    rule: '!(has(self.mig) && size(self.mig) > 1 || has(self.migLayout)
                      && self.migLayout == ''all-balanced'') || !has(self.resourceName)
                      && !(has(self.migNaming) && self.migNaming == ''Single'')'
                  - message: 'passthrough gives a whole GPU to a virtual machine:
                      remove it, or else hidden, timeSlicing, memoryShares, mps, mig,
                      migLayout and powerLimitWatts'
                    rule: '!has(self.passthrough) || !(has(self.hidden) && self.hidden
                      || has(self.timeSlicing) || has(self.memoryShares) || has(self.mps)
                      || has(self.mig) || has(self.migLayout) || has(self.powerLimitWatts))'
                  - message: 'pods that request this resourceName expect a driver:
                      give GPUs for virtual machines another, or leave it out'
                    rule: '!has(self.passthrough) || !has(self.resourceName) || !(self.resourceName.startsWith(''nvidia.com/gpu'')
                      || self.resourceName.startsWith(''nvidia.com/mig-''))'
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              handover:
                description: NodeHandover is how a node is shared with NVIDIA's operator.
                properties:
                  change:
                    description: Change is the ID of the step's maintenance. It outlasts
                      Retire, which ends only when the GPUs work again.
                    maxLength: 32
                    type: string
                  driverPod:
                    description: DriverPod is true while NVIDIA's operator has a driver
                      pod for the node. The agent then loads no driver.
                    type: boolean
                  platformPlugin:
                    description: PlatformPlugin is true where the platform brings
                      a device plugin. An agent that has not served the node waits
                      for that one.
                    type: boolean
                  step:
                    description: HandoverStep is what an agent does for NVIDIA's operator.
                      With none, it serves the node.
                    maxLength: 32
                    type: string
                  takingOver:
                    description: TakingOver is true during `gpuwright takeover`. The
                      agent then does not wait for another plugin to come back.
                    type: boolean
                type: object
              health:
                description: HealthPolicy says how a GPU's errors are judged, and
                  what may be done about a fault.
                properties:
                  maxRepairs:
                    description: MaxRepairs limits the tries for one fault, and for
                      one GPU in 24 hours. It is 2 if left out.
                    format: int32
                    maximum: 10
                    minimum: 1
                    type: integer
                  repair:
                    description: |-
                      Repair is the most that gpuwright may do for a faulty GPU. With Reboot it tries a reset first, where that could help.
                      It is None if left out: the GPU is withdrawn, and returns when it is well.
                    enum:
                    - None
                    - Reset
                    - Reboot
                    maxLength: 32
                    type: string
                  test:
                    description: Test has GPUs tested thoroughly on some occasions.
                    properties:
                      afterDriverChange:
                        description: AfterDriverChange tests each GPU under a new
                          driver version before it is offered again.
                        type: boolean
                      afterRepair:
                        description: AfterRepair tests a GPU whose fault has ended,
                          by whatever means, before it is offered again.
                        type: boolean
                      duration:
                        description: Duration is how long one test takes, from 5s
                          to 30m. It is 2m if left out.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 5s to 30m, such as 10m
                          rule: self.matches('^([0-9]{1,5}[hms]){1,3}$') && duration(self)
                            >= duration('5s') && duration(self) <= duration('30m')
                      newGPUs:
                        description: NewGPUs tests a GPU that its node has not seen
                          before, as on a new node, before it is offered.
                        type: boolean
                      schedule:
                        description: |-
                          Schedule says when idle GPUs are tested, in a CronJob's format: "0 3 * * 0" is Sunday at 03:00. A busy GPU is tested when it is next idle.
                          Such a test is a maintenance, and keeps to its budget and windows.
                        maxLength: 128
                        type: string
                        x-kubernetes-validations:
                        - message: must be a cron schedule of five fields (minute,
                            hour, day of month, month, day of week), such as '0 3
                            * * 0'; the zone goes in timeZone
                          rule: self.matches('^(@(yearly|monthly|weekly|daily|hourly)|[-0-9*/,]+(
                            +[-0-9A-Za-z*?/,]+){4})$')
                      timeZone:
                        description: TimeZone is a name from the tz database, such
                          as Europe/Berlin. It is UTC if left out.
                        maxLength: 64
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: 'timeZone is the schedule''s: add schedule, or remove
                        it'
                      rule: '!has(self.timeZone) || has(self.schedule)'
                  xids:
                    description: XIDs overrides the built-in table. The first rule
                      that names an XID counts. No rule overrides the driver's own
                      demand for a recovery.
                    items:
                      description: XIDRule says what some of the driver's error codes
                        mean.
                      properties:
                        action:
                          description: 'XIDAction is what follows from an XID: nothing,
                            an event on the pod, or a withdrawal until a reset or
                            a reboot.'
                          enum:
                          - Ignore
                          - Application
                          - Reset
                          - Reboot
                          type: string
                        codes:
                          items:
                            format: int32
                            maximum: 9999
                            minimum: 1
                            type: integer
                          maxItems: 256
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - action
                      - codes
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              host:
                description: HostOverrides replaces what is detected. A field that
                  is left out is still detected.
                properties:
                  devicePluginDir:
                    description: DevicePluginDir holds the kubelet's kubelet.sock.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node, with no unix://
                        before it
                      rule: self.startsWith('/')
                  driverLibraryDir:
                    description: DriverLibraryDir holds libnvidia-ml.so.1 and libcuda.so.1.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node, with no unix://
                        before it
                      rule: self.startsWith('/')
                  injection:
                    description: |-
                      Injection set to Mounts keeps a node from using CDI. CDI cannot be forced, since a runtime
                      that lacks it starts the container with no GPU and no error. Pods that have GPUs through CDI have to be recreated before their containers can restart.
                    enum:
                    - Auto
                    - Mounts
                    maxLength: 32
                    type: string
                  kubeletRootDir:
                    description: KubeletRootDir is the kubelet's --root-dir.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node, with no unix://
                        before it
                      rule: self.startsWith('/')
                  runtimeSocket:
                    description: RuntimeSocket is the CRI socket that the kubelet
                      uses.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node, with no unix://
                        before it
                      rule: self.startsWith('/')
                type: object
              imexChannels:
                items:
                  description: IMEXChannel is the N of /dev/nvidia-caps-imex-channels/channelN.
                  format: int32
                  maximum: 2047
                  minimum: 0
                  type: integer
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
              kubeletVersion:
                description: KubeletVersion is given with DRA, which depends on it.
                type: string
              maintenance:
                description: MaintenanceGrant is the controller's answer. The agent
                  withholds the GPUs, and acts once the node is drained.
                properties:
                  drainedRound:
                    description: DrainedRound is the round in which the node was found
                      to have no GPU pod.
                    format: int64
                    type: integer
                  id:
                    type: string
                required:
                - id
                type: object
              orders:
                description: Orders are an admin's, and the controller leaves them
                  as they are.
                items:
                  description: GPUOrder is what an admin has said about one GPU, with
                    `gpuwright gpu`.
                  properties:
                    cleared:
                      description: Cleared has the agent forget the GPU's faults and
                        repairs, once for each new value.
                      maxLength: 64
                      type: string
                    note:
                      description: Note says why.
                      maxLength: 256
                      type: string
                    uuid:
                      description: UUID is the PCI address for a card that has never
                        given one.
                      maxLength: 64
                      type: string
                    withdrawn:
                      description: Withdrawn keeps the GPU from new pods, and from
                        repair.
                      type: boolean
                  required:
                  - uuid
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - uuid
                x-kubernetes-list-type: map
              provisional:
                description: |-
                  Provisional is true while a policy selects on a fact about the GPUs that is not known yet.
                  The agent then keeps the gpus, allocation and runtime that it had, and with none it offers no GPU.
                type: boolean
              runtime:
                description: NodeRuntime is what a policy asks of one node's runtime.
                properties:
                  change:
                    description: Change is the ID of the maintenance that brings it
                      about. It is left out where no policy sets runtime.
                    maxLength: 32
                    type: string
                  configFile:
                    description: ConfigFile is the file that containerd is started
                      with, where that cannot be detected. Its socket is host.runtimeSocket.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node, with no unix://
                        before it
                      rule: self.startsWith('/')
                  enableCDI:
                    description: EnableCDI turns CDI on in containerd 1.7. Where it
                      is on already, nothing changes.
                    type: boolean
                  handler:
                    description: Handler names a runtime handler to add, such as nvidia.
                      It runs containers as the default one does.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must be lower-case letters, digits and hyphens, as
                        a RuntimeClass needs, such as nvidia
                      rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$')
                    - message: must not be the name of the runtime's own handler;
                        use another, such as nvidia
                      rule: '!(self in [''runc'', ''crun''])'
                  handlerIsDefault:
                    description: HandlerIsDefault has the handler run the pods that
                      name no RuntimeClass.
                    type: boolean
                  handlerNamespaces:
                    description: |-
                      HandlerNamespaces are those whose pods the handler gives the GPUs in NVIDIA_VISIBLE_DEVICES, whoever else has them.
                      "*" is every namespace. A change here restarts nothing.
                    items:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of a namespace, or '*' alone for
                          all of them
                        rule: self.matches('^([*]|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$')
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: set
                type: object
                x-kubernetes-validations:
                - message: 'handlerIsDefault and handlerNamespaces need a handler:
                    add one, such as handler: nvidia'
                  rule: (has(self.handler) && size(self.handler) > 0) || ((!has(self.handlerIsDefault)
                    || !self.handlerIsDefault) && (!has(self.handlerNamespaces) ||
                    size(self.handlerNamespaces) == 0))
              test:
                description: Test is an admin's too.
                properties:
                  id:
                    description: ID is new for each order, which the agent carries
                      out once.
                    maxLength: 32
                    minLength: 1
                    type: string
                  thoroughSeconds:
                    description: ThoroughSeconds is how long a thorough test is to
                      take. Without it, each free GPU gets a CUDA round trip and stays
                      on offer.
                    format: int32
                    maximum: 86400
                    minimum: 1
                    type: integer
                required:
                - id
                type: object
              uninstall:
                description: Uninstall has the agent stop offering GPUs and undo its
                  changes to the host.
                type: boolean
            type: object
          status:
            default: {}
            description: GPUNodeStatus joins the agent's report and the controller's
              verdict on it.
            properties:
              agent:
                description: Agent says who made a report, and of what.
                properties:
                  bootID:
                    description: BootID is the boot that the report describes.
                    maxLength: 64
                    type: string
                  observedGeneration:
                    description: ObservedGeneration is the generation of the spec
                      that the agent has applied.
                    format: int64
                    type: integer
                  version:
                    maxLength: 128
                    type: string
                required:
                - bootID
                - observedGeneration
                - version
                type: object
              announcedIncident:
                description: AnnouncedIncident is the latest incident that has had
                  its events.
                format: int64
                type: integer
              blocker:
                description: Blocker is the first thing that keeps all of the node's
                  GPUs from being offered.
                properties:
                  evidence:
                    maxLength: 1024
                    type: string
                  reason:
                    description: Reason is the stable name of a finding. Later releases
                      add reasons, so this is no enum.
                    maxLength: 64
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                required:
                - reason
                type: object
              capabilities:
                description: Capabilities has an entry for each group of like GPUs
                  that have answered the driver.
                items:
                  description: Capabilities is what the driver says that some of a
                    node's GPUs can be set to. With it, `gpuwright preview` plans
                    as the agent does.
                  properties:
                    indices:
                      description: Indices are the GPUs that have these capabilities.
                      items:
                        format: int32
                        type: integer
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: atomic
                    memoryLimits:
                      description: MemoryLimits is true if the driver can limit the
                        memory of a cgroup.
                      type: boolean
                    migError:
                      description: MIGError is why the profiles or the MIG devices
                        are not known.
                      maxLength: 1024
                      type: string
                    migProfiles:
                      items:
                        description: MIGProfile is a kind of GPU instance.
                        properties:
                          engines:
                            description: Engines counts the fixed-function units of
                              a MIG device.
                            properties:
                              copy:
                                format: int32
                                type: integer
                              decoder:
                                format: int32
                                type: integer
                              encoder:
                                format: int32
                                type: integer
                              jpeg:
                                format: int32
                                type: integer
                              ofa:
                                format: int32
                                type: integer
                            type: object
                          id:
                            description: ID is the GPU's own number for the profile.
                            type: integer
                          kind:
                            description: Kind is NVML's constant for the profile.
                            type: integer
                          memoryMiB:
                            format: int64
                            type: integer
                          most:
                            description: Most is how many instances of the profile
                              the GPU allows.
                            type: integer
                          multiprocessors:
                            format: int32
                            type: integer
                          name:
                            maxLength: 32
                            type: string
                          placements:
                            items:
                              description: MIGPlacement is a run of memory slices.
                              properties:
                                size:
                                  type: integer
                                start:
                                  type: integer
                              required:
                              - size
                              - start
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          slices:
                            description: Slices counts compute slices.
                            type: integer
                        required:
                        - id
                        - kind
                        - memoryMiB
                        - most
                        - name
                        - slices
                        type: object
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                    mps:
                      description: MPS is true if the driver has an MPS daemon that
                        serves several users at once.
                      type: boolean
                    powerRange:
                      description: PowerRange is absent for a GPU whose limit cannot
                        be set.
                      properties:
                        least:
                          format: int32
                          type: integer
                        most:
                          format: int32
                          type: integer
                      required:
                      - least
                      - most
                      type: object
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deferrals:
                description: Deferrals are the drains that were given up, for maintenances
                  that are still pending.
                items:
                  description: Deferral is the record of a drain that was given up.
                  properties:
                    abandoned:
                      description: |-
                        Abandoned is true if the drain had evicted a job, or was blocked by a program on the host, so that another could cost work too.
                        The node then evicts nothing more for this change unless an admin says so, and no other node starts it.
                      type: boolean
                    attempts:
                      description: Attempts counts the drains that were given up for
                        this change.
                      format: int32
                      type: integer
                    change:
                      description: Change is the maintenance's ID.
                      type: string
                    evidence:
                      description: Evidence says what the drain was waiting for.
                      type: string
                    notBefore:
                      description: NotBefore is the earliest time of the next drain.
                        It is removed once that drain may begin.
                      format: date-time
                      type: string
                  required:
                  - attempts
                  - change
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              dra:
                description: DRAStatus is present while a node offers its GPUs through
                  DRA.
                properties:
                  published:
                    description: Published counts the devices that the API server
                      is known to have, once the kubelet has accepted the driver.
                    format: int32
                    type: integer
                required:
                - published
                type: object
              driver:
                description: Driver describes the loaded NVIDIA driver.
                properties:
                  cudaVersion:
                    description: CUDAVersion is the newest CUDA that the driver supports,
                      as major.minor.
                    maxLength: 16
                    type: string
                  libraryDir:
                    description: LibraryDir is where the host has the driver's libraries.
                    maxLength: 1024
                    type: string
                  source:
                    description: DriverSource says who loaded a driver.
                    maxLength: 32
                    type: string
                  version:
                    maxLength: 128
                    type: string
                required:
                - version
                type: object
              explanations:
                description: Explanations has an entry for each condition whose message
                  names a fix. Any other message is only evidence.
                items:
                  description: Explanation is the two parts of a condition's message.
                  properties:
                    condition:
                      description: Condition is the condition's type.
                      type: string
                    evidence:
                      type: string
                    fix:
                      type: string
                  required:
                  - condition
                  - evidence
                  - fix
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              gpuDirect:
                description: GPUDirectStatus says how other devices can reach a node's
                  GPUs.
                properties:
                  dmaBuf:
                    description: DMABuf is true if the node has all that RDMA through
                      dma-buf needs. Otherwise WhyNot names the first thing that it
                      lacks.
                    type: boolean
                  modules:
                    description: Modules are those of GPUDirect that are loaded.
                    items:
                      maxLength: 32
                      type: string
                    maxItems: 8
                    type: array
                    x-kubernetes-list-type: atomic
                  whyNot:
                    maxLength: 256
                    type: string
                required:
                - dmaBuf
                type: object
              gpus:
                description: GPUs is in PCI address order, and includes hidden and
                  lost cards.
                items:
                  description: GPU is one card.
                  properties:
                    clique:
                      description: Clique is <cluster UUID>.<clique ID> for a card
                        on an NVLink fabric.
                      maxLength: 63
                      type: string
                    computeCapability:
                      description: ComputeCapability is major.minor.
                      maxLength: 16
                      type: string
                    cudaCheck:
                      description: CUDACheck is the outcome of the CUDA round trip
                        for this boot and driver.
                      maxLength: 32
                      type: string
                    fault:
                      description: Fault is what a GPU's problem needs, where that
                        is one of the hardware.
                      properties:
                        recovery:
                          description: Recovery is what it takes to end a fault.
                          maxLength: 32
                          type: string
                        repairs:
                          description: Repairs counts the tries for this fault, or
                            for this GPU in the last 24 hours if those are more.
                          format: int32
                          type: integer
                        resetTried:
                          description: ResetTried is true once a reset has been tried
                            for this fault.
                          type: boolean
                        since:
                          format: date-time
                          type: string
                        xid:
                          description: XID is the error that began it, if one did.
                          format: int32
                          type: integer
                      required:
                      - recovery
                      - since
                      type: object
                    hold:
                      description: Hold is the strongest reason why the GPU is not
                        offered, from which its state follows.
                      maxLength: 32
                      type: string
                    index:
                      description: Index is the card's place in PCI address order.
                      format: int32
                      type: integer
                    measured:
                      description: Measurements are from a GPU's latest thorough test.
                        What could not be measured is left out. A MB is a million
                        bytes.
                      properties:
                        driver:
                          description: Driver and PowerLimitWatts say, with the product,
                            which other GPUs the figures can be compared with.
                          maxLength: 128
                          type: string
                        gflops:
                          description: GFLOPS is the sustained rate of the test's
                            own single-precision arithmetic, which is not the product's
                            peak.
                          format: int64
                          type: integer
                        hostMBps:
                          description: HostMBps is the slower of the two directions.
                          format: int64
                          type: integer
                        memoryMBps:
                          description: MemoryMBps counts both the reading and the
                            writing of a copy within the GPU.
                          format: int64
                          type: integer
                        nvlink:
                          type: boolean
                        pcieLinkWidth:
                          format: int32
                          type: integer
                        peakCelsius:
                          format: int32
                          type: integer
                        peerMBps:
                          description: PeerMBps is the median of the copies to and
                            from the other GPUs. With NVLink set, only those over
                            NVLink count.
                          format: int64
                          type: integer
                        powerLimitWatts:
                          format: int32
                          type: integer
                        testedMemoryMiB:
                          format: int64
                          type: integer
                        time:
                          description: Time is when that test ended.
                          format: date-time
                          type: string
                      type: object
                    memoryEnforcement:
                      description: MemoryEnforcement is given for a GPU that is offered
                        as memory shares.
                      enum:
                      - Agent
                      - Driver
                      type: string
                    memoryMiB:
                      format: int64
                      type: integer
                    migCapable:
                      type: boolean
                    migDevices:
                      items:
                        description: MIGDevice is one compute instance.
                        properties:
                          computeSlices:
                            format: int32
                            type: integer
                          engines:
                            description: Engines counts the fixed-function units of
                              a MIG device.
                            properties:
                              copy:
                                format: int32
                                type: integer
                              decoder:
                                format: int32
                                type: integer
                              encoder:
                                format: int32
                                type: integer
                              jpeg:
                                format: int32
                                type: integer
                              ofa:
                                format: int32
                                type: integer
                            type: object
                          gpuSlices:
                            format: int32
                            type: integer
                          memoryMiB:
                            format: int64
                            type: integer
                          multiprocessors:
                            format: int32
                            type: integer
                          profile:
                            maxLength: 32
                            pattern: ^([0-9]c[.])?[0-9]g[.][0-9]+gb([-+][a-z.,]*[a-z])?$
                            type: string
                          profileID:
                            format: int32
                            type: integer
                          size:
                            format: int32
                            type: integer
                          start:
                            description: Start and Size place it among the card's
                              memory slices.
                            format: int32
                            type: integer
                          uuid:
                            maxLength: 64
                            type: string
                        required:
                        - computeSlices
                        - gpuSlices
                        - memoryMiB
                        - multiprocessors
                        - profile
                        - profileID
                        - size
                        - start
                        - uuid
                        type: object
                      maxItems: 8
                      type: array
                      x-kubernetes-list-type: atomic
                    migManaged:
                      description: MIGManaged is true if gpuwright has set the MIG
                        layout, and so turns MIG off once no rule asks for it.
                      type: boolean
                    migMode:
                      description: MIGMode is true while MIG is on.
                      type: boolean
                    nearestNIC:
                      description: NIC is a network card that can do RDMA.
                      properties:
                        name:
                          description: Name is the RDMA device's, such as mlx5_0.
                          maxLength: 128
                          type: string
                        pciAddress:
                          maxLength: 32
                          type: string
                        shares:
                          description: 'Shares is the nearest thing that it has in
                            common with the GPU: PCIeSwitch, PCIeRoot, NUMANode or
                            Machine. RDMA is fastest with the first.'
                          maxLength: 32
                          type: string
                      required:
                      - name
                      - pciAddress
                      - shares
                      type: object
                    numaNode:
                      format: int32
                      type: integer
                    offer:
                      description: GPUOffer is how a card is offered at present. Its
                        zero value offers it whole, as nvidia.com/gpu.
                      properties:
                        memoryShares:
                          description: MemoryShares divides a GPU's memory among containers,
                            which take turns on its cores.
                          properties:
                            enforcement:
                              description: |-
                                Enforcement is the least that a node has to have. With Driver, a node whose driver cannot limit memory refuses the rule.
                                With Agent, the default, each node uses the best that it has.
                              enum:
                              - Agent
                              - Driver
                              type: string
                            size:
                              description: |-
                                Size is that of one share, in Mi or Gi, such as 18Gi. A GPU offers as many as fit.
                                With DRA a claim may ask for any amount, and gets this much if it names none.
                              maxLength: 8
                              type: string
                              x-kubernetes-validations:
                              - message: must be a whole number of Gi or Mi, and at
                                  least 512Mi, such as 18Gi or 7400Mi
                                rule: self.matches('^([1-9][0-9]{0,3}Gi|(51[2-9]|5[2-9][0-9]|[6-9][0-9]{2}|[1-9][0-9]{3,5})Mi)$')
                          required:
                          - size
                          type: object
                        mig:
                          description: MIG is set if the card's MIG devices are offered
                            in its place.
                          enum:
                          - Single
                          - Mixed
                          type: string
                        migOnDemand:
                          description: MIGOnDemand is true if every MIG device that
                            the card could have is offered, and made when a claim
                            gets it.
                          type: boolean
                        mps:
                          description: MPS divides a GPU's cores and memory among
                            the clients of one MPS server. It needs driver 555 or
                            later, compute capability 7.0 and CDI.
                          properties:
                            failRequestsGreaterThanOne:
                              description: FailRequestsGreaterThanOne refuses a container
                                that requests several replicas. They are for several
                                processes, and raise no limit of one.
                              type: boolean
                            placement:
                              description: Placement picks the GPU for a new pod.
                                Spread, the default, takes the one with the fewest
                                replicas in use, and Packed the one with the most.
                              enum:
                              - Spread
                              - Packed
                              type: string
                            replicas:
                              description: Replicas is how many times each GPU is
                                offered. Each process gets that part of the cores
                                and of the memory.
                              format: int32
                              maximum: 48
                              type: integer
                              x-kubernetes-validations:
                              - message: 'must be at least 2: to offer a GPU whole,
                                  remove mps'
                                rule: self >= 2
                          required:
                          - replicas
                          type: object
                        passthrough:
                          description: Passthrough is set if the card is for virtual
                            machines. It has no ResourceName while another plugin
                            offers it to them.
                          enum:
                          - KubeVirt
                          - Kata
                          type: string
                        resourceName:
                          description: ResourceName is an extended resource's.
                          maxLength: 128
                          type: string
                          x-kubernetes-validations:
                          - message: must be a domain other than kubernetes.io, a
                              slash and a name, such as nvidia.com/gpu.shared
                            rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                              && !self.contains('kubernetes.io/') && !self.startsWith('requests.')
                        timeSlicing:
                          description: TimeSlicing lets several pods take turns on
                            one device.
                          properties:
                            failRequestsGreaterThanOne:
                              description: FailRequestsGreaterThanOne refuses a container
                                that requests several slices, which give it no larger
                                share of a GPU.
                              type: boolean
                            placement:
                              description: Placement picks the device for a new pod.
                                Spread, the default, takes the one with the fewest
                                slices in use, and Packed the one with the most.
                              enum:
                              - Spread
                              - Packed
                              type: string
                            replicas:
                              description: Replicas is how many times each device
                                is offered.
                              format: int32
                              maximum: 256
                              type: integer
                              x-kubernetes-validations:
                              - message: 'must be at least 2: to offer a GPU whole,
                                  remove timeSlicing'
                                rule: self >= 2
                          required:
                          - replicas
                          type: object
                      type: object
                    pciAddress:
                      maxLength: 32
                      type: string
                    pciClass:
                      description: PCIClass is 0302 for a compute card and 0300 for
                        one that can drive a display.
                      maxLength: 4
                      type: string
                    pciDeviceID:
                      description: PCIDeviceID is four hexadecimal digits.
                      maxLength: 4
                      type: string
                    powerLimitWatts:
                      description: PowerLimitWatts is given while a policy has set
                        it.
                      format: int32
                      type: integer
                    problem:
                      description: Finding is something that is wrong, and what shows
                        it.
                      properties:
                        evidence:
                          maxLength: 1024
                          type: string
                        reason:
                          description: Reason is the stable name of a finding. Later
                            releases add reasons, so this is no enum.
                          maxLength: 64
                          pattern: ^[A-Z][A-Za-z0-9]*$
                          type: string
                      required:
                      - reason
                      type: object
                    product:
                      maxLength: 128
                      type: string
                    serial:
                      description: Serial is the number on the board.
                      maxLength: 128
                      type: string
                    slowdowns:
                      description: Slowdowns say what would slow a job on a GPU that
                        works, such as its temperature.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    state:
                      description: GPUState says whether pods can be given a GPU.
                      maxLength: 32
                      type: string
                    test:
                      description: GPUTest is a GPU's latest test.
                      properties:
                        message:
                          description: Message says what is being tested, or why the
                            test has not passed.
                          maxLength: 1024
                          type: string
                        order:
                          description: Order is the ID of the order for it, and is
                            left out for one that a policy has asked for.
                          maxLength: 32
                          type: string
                        result:
                          description: TestResult is how a GPU's test stands.
                          maxLength: 32
                          type: string
                        thorough:
                          type: boolean
                        time:
                          description: Time is when the test ended, or else when it
                            began.
                          format: date-time
                          type: string
                      required:
                      - result
                      - time
                      type: object
                    usableMemoryMiB:
                      description: UsableMemoryMiB is what the driver leaves for programs.
                      format: int64
                      type: integer
                    uuid:
                      maxLength: 64
                      type: string
                    vbios:
                      maxLength: 128
                      type: string
                    vgpu:
                      description: VGPU is true for a virtual GPU in a guest.
                      type: boolean
                  required:
                  - index
                  - pciAddress
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              halts:
                description: Halts are the changes that this node has yet to make,
                  and that have failed on another.
                items:
                  description: Halt is the record of a change that has failed on a
                    node. It outlasts that node.
                  properties:
                    change:
                      description: Change is the maintenance's ID.
                      type: string
                    evidence:
                      type: string
                    node:
                      type: string
                    nodeUID:
                      description: NodeUID tells the node that failed from a successor
                        of the same name.
                      type: string
                    retry:
                      description: Retry is a fingerprint of the policies' retry annotations
                        when the halt began. Another value ends it.
                      type: string
                  required:
                  - change
                  - node
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              handover:
                description: Handover is the latest retirement of NVIDIA's toolkit
                  and driver pods, or return of that driver.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              heldResources:
                description: HeldResources are names that a policy no longer gives,
                  and under which pods still have GPUs.
                items:
                  description: ResourceName is an extended resource's.
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - message: must be a domain other than kubernetes.io, a slash and
                      a name, such as nvidia.com/gpu.shared
                    rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                      && !self.contains('kubernetes.io/') && !self.startsWith('requests.')
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              heldVMResources:
                description: HeldVMResources are names that the node no longer offers,
                  and under which virtual machines still have GPUs.
                items:
                  description: ResourceName is an extended resource's.
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - message: must be a domain other than kubernetes.io, a slash and
                      a name, such as nvidia.com/gpu.shared
                    rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                      && !self.contains('kubernetes.io/') && !self.startsWith('requests.')
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              hostChanges:
                description: HostChanges is what gpuwright has added to the host,
                  and would remove in an uninstall.
                items:
                  description: HostChange is one thing that gpuwright has added to
                    a host.
                  properties:
                    kind:
                      description: Kind is File, Directory, Link, Device, Module,
                        Setting, Unbound, VFIO or Edit.
                      maxLength: 32
                      type: string
                    target:
                      description: Target is a path, or a module's name. Links are
                        listed once, by their directory.
                      maxLength: 1024
                      type: string
                    untilReboot:
                      description: UntilReboot is true of what a reboot removes.
                      type: boolean
                  required:
                  - kind
                  - target
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              incidents:
                description: Incidents are the latest, oldest first.
                items:
                  description: Incident is something that has happened to a GPU. The
                    controller turns it into events.
                  properties:
                    evidence:
                      maxLength: 1024
                      type: string
                    id:
                      description: ID grows. It is the time in microseconds since
                        1970, by the node's clock.
                      format: int64
                      type: integer
                    pods:
                      description: Pods had the GPU at the time.
                      items:
                        maxLength: 317
                        type: string
                      maxItems: 128
                      type: array
                      x-kubernetes-list-type: atomic
                    reason:
                      description: Reason is the stable name of a finding. Later releases
                        add reasons, so this is no enum.
                      maxLength: 64
                      pattern: ^[A-Z][A-Za-z0-9]*$
                      type: string
                  required:
                  - id
                  - reason
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              injection:
                description: Injection says which method a node uses, why, and what
                  that method lacks.
                properties:
                  limitations:
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  method:
                    description: InjectionMethod is how a GPU and its driver get into
                      a container.
                    maxLength: 32
                    type: string
                  why:
                    maxLength: 1024
                    type: string
                required:
                - method
                type: object
              kubelet:
                description: Kubelet says where the kubelet keeps its files.
                properties:
                  devicePluginDir:
                    maxLength: 1024
                    type: string
                  rootDir:
                    maxLength: 1024
                    type: string
                required:
                - devicePluginDir
                - rootDir
                type: object
              maintenance:
                description: Maintenance is the latest change of driver.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              managedDriver:
                description: ManagedDriver is reported by a node whose host has no
                  driver of its own.
                properties:
                  id:
                    description: ID and Version are those of the last choice that
                      worked on this node. The distribution's own driver has no Version
                      here.
                    maxLength: 32
                    type: string
                  imageLacksHeaders:
                    description: ImageLacksHeaders is true once NVIDIA's image has
                      found no headers for the running kernel.
                    type: boolean
                  nextKernel:
                    description: NextKernel is a newer kernel that is installed on
                      the host.
                    maxLength: 128
                    type: string
                  nextKernelReady:
                    description: NextKernelReady is true once the node's cache has
                      a driver for that kernel.
                    type: boolean
                  nvswitch:
                    description: NVSwitch is true if the GPUs need a fabric manager.
                    type: boolean
                  pods:
                    description: Pods are those of the spec that the agent waits for,
                      and any that run a driver.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 8
                    type: array
                    x-kubernetes-list-type: set
                  version:
                    pattern: ^[1-9][0-9]{2}([.][0-9]{1,6}){0,2}$
                    type: string
                type: object
              migChange:
                description: MIGChange is the latest change to MIG layouts.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              observedGeneration:
                default: -1
                description: ObservedGeneration is -1 until the controller has looked,
                  so that tools wait for a new object.
                format: int64
                type: integer
              otherPlugin:
                description: OtherPlugin is present until that plugin has gone for
                  good.
                properties:
                  absent:
                    description: Absent is true while it does not run. It may only
                      be restarting.
                    type: boolean
                  description:
                    description: Description names its socket and its program.
                    maxLength: 512
                    type: string
                  pod:
                    description: Pod is the namespace/name of the pod that it ran
                      in, if any.
                    maxLength: 317
                    type: string
                required:
                - description
                type: object
              passthrough:
                description: Passthrough is the latest move of GPUs from pods to virtual
                  machines.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              pauseGranted:
                description: PauseGranted is the ID of the pauseRequest, once the
                  node gets no new pods and the kubelet has admitted those that it
                  got.
                type: string
              pauseRequest:
                description: PauseRequest is present while an agent needs the node
                  to get no new pods.
                properties:
                  id:
                    maxLength: 32
                    type: string
                  replacement:
                    description: Replacement is true if the request is from a new
                      agent that waits to replace the running one.
                    type: boolean
                required:
                - id
                type: object
              platform:
                description: Platform describes the machine.
                properties:
                  buildsWith:
                    description: BuildsWith is the host's package manager, or make
                      where it has only a compiler. It is left out where no driver
                      can be built.
                    maxLength: 16
                    type: string
                  distribution:
                    description: Distribution is left out where it is not one that
                      gpuwright knows, which makes no difference to how it works.
                    maxLength: 32
                    type: string
                  kernel:
                    maxLength: 128
                    type: string
                  machine:
                    description: Machine is the product name in the firmware's DMI
                      table.
                    maxLength: 128
                    type: string
                  os:
                    maxLength: 128
                    type: string
                  osID:
                    description: OSID, OSVersion and OSTreeVersion are os-release's
                      ID, VERSION_ID and OSTREE_VERSION.
                    maxLength: 128
                    type: string
                  osTreeVersion:
                    maxLength: 128
                    type: string
                  osVersion:
                    maxLength: 128
                    type: string
                  signedModulesOnly:
                    description: SignedModulesOnly is true if the kernel refuses unsigned
                      modules, as under Secure Boot.
                    type: boolean
                type: object
              readyBootID:
                description: ReadyBootID is the latest boot in which the node has
                  been ready.
                type: string
              refusal:
                description: Refusal is why the node keeps its last good gpus and
                  allocation, and not those of its spec.
                properties:
                  evidence:
                    maxLength: 1024
                    type: string
                  reason:
                    description: Reason is the stable name of a finding. Later releases
                      add reasons, so this is no enum.
                    maxLength: 64
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                required:
                - reason
                type: object
              registered:
                description: Registered is absent while the agent does not serve the
                  kubelet's device plugin API.
                items:
                  description: RegisteredResource is a resource for which the agent
                    runs a device plugin.
                  properties:
                    allocatable:
                      description: |-
                        Allocatable is how many healthy devices the kubelet has from that plugin. It is 0 while the two are not connected.
                        It includes a device that is out of service while a pod has it, since the scheduler counts that pod's request.
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      description: ResourceName is an extended resource's.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: must be a domain other than kubernetes.io, a slash
                          and a name, such as nvidia.com/gpu.shared
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                          && !self.contains('kubernetes.io/') && !self.startsWith('requests.')
                  required:
                  - allocatable
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              repair:
                description: Repair is the latest reset or reboot for a faulty GPU.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              repairObstacles:
                description: RepairObstacles says why a node cannot make a kind of
                  repair.
                properties:
                  reboot:
                    maxLength: 256
                    type: string
                  reset:
                    maxLength: 256
                    type: string
                type: object
              runtime:
                description: Runtime describes the container runtime, in its own words.
                properties:
                  defaultHandler:
                    description: DefaultHandler runs the pods that name no RuntimeClass.
                    maxLength: 128
                    type: string
                  handlers:
                    description: Handlers are those that a RuntimeClass can name.
                      They are left out where the runtime does not tell.
                    items:
                      maxLength: 128
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  name:
                    maxLength: 128
                    type: string
                  socket:
                    maxLength: 1024
                    type: string
                  version:
                    maxLength: 128
                    type: string
                required:
                - name
                - socket
                - version
                type: object
              runtimeChange:
                description: RuntimeChange is the latest change to the container runtime.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              runtimeSettings:
                description: RuntimeSettings is present while a policy sets runtime,
                  or an earlier one is being undone.
                properties:
                  applied:
                    description: Applied is true when the runtime has all that is
                      asked for, and nothing else of gpuwright's.
                    type: boolean
                  diff:
                    description: Diff has the lines that a change would add and remove.
                      With a problem, it may hold what an admin can apply instead.
                    maxLength: 8192
                    type: string
                  problem:
                    description: Problem is why gpuwright does not make the change.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                type: object
              scheduledTest:
                description: ScheduledTest is the latest test of idle GPUs that a
                  policy's schedule has asked for.
                properties:
                  gpu:
                    description: GPU is the PCI address of the card that a repair
                      is for.
                    maxLength: 32
                    type: string
                  id:
                    description: ID is the same on all nodes that make the same change.
                      One of them goes first, and a failure halts the rest.
                    maxLength: 32
                    type: string
                  indices:
                    description: Indices are those of the cards that it is about,
                      if it is not about the whole node.
                    items:
                      format: int32
                      type: integer
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  phase:
                    description: MaintenancePhase is how far a maintenance has come.
                    maxLength: 32
                    type: string
                  pods:
                    description: Pods lists the pods that a reset or a MIG change
                      evicts.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  problem:
                    description: Problem is what blocks it on the host, or why it
                      has failed.
                    properties:
                      evidence:
                        maxLength: 1024
                        type: string
                      reason:
                        description: Reason is the stable name of a finding. Later
                          releases add reasons, so this is no enum.
                        maxLength: 64
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                    required:
                    - reason
                    type: object
                  purpose:
                    description: Purpose is such as "the change to driver 595.91.07".
                    maxLength: 128
                    type: string
                  recovery:
                    description: Recovery is set for a repair.
                    maxLength: 32
                    type: string
                  round:
                    description: Round is new each time that the GPUs are withheld.
                      A drain counts only for its own round, as pods may have come
                      since.
                    format: int64
                    type: integer
                  sparesPods:
                    description: SparesPods is true of a change that pods outlive.
                      None is evicted, and the GPUs stay on offer.
                    type: boolean
                required:
                - id
                - phase
                - purpose
                type: object
              stalePods:
                description: StalePods have a container that cannot start, because
                  the driver or the device numbers have changed since the pod got
                  its GPUs.
                items:
                  maxLength: 317
                  type: string
                maxItems: 128
                type: array
                x-kubernetes-list-type: atomic
              summary:
                description: Summary is present once the node has been seen with a
                  GPU.
                properties:
                  gpus:
                    description: GPUs reads "offered/present", such as 7/8.
                    type: string
                  product:
                    type: string
                required:
                - gpus
                type: object
              warnings:
                description: Warnings do not keep GPUs from being offered.
                items:
                  description: Finding is something that is wrong, and what shows
                    it.
                  properties:
                    evidence:
                      maxLength: 1024
                      type: string
                    reason:
                      description: Reason is the stable name of a finding. Later releases
                        add reasons, so this is no enum.
                      maxLength: 64
                      pattern: ^[A-Z][A-Za-z0-9]*$
                      type: string
                  required:
                  - reason
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
