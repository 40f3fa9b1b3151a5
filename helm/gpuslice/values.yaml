# Pods ask for DOMAIN/memory-gib, and their annotations start with DOMAIN/.
domain: gpuslice.io

# Simulated GPUs to offer in place of real ones, such as 2x80Gi. They run no kernels.
simulate: ""

# gpuslice takes all the memory of a node's GPUs, and another GPU plugin would sell it again. So it
# runs only on nodes labelled DOMAIN/enabled=true. A simulation needs no label.
requireNodeLabel: true

image:
  # The image made from deploy/Dockerfile, under a name that your nodes can pull.
  repository: gpuslice
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

growth:
  # Growth escapes ResourceQuota. A slice may grow to this many times its request; 1 forbids growth.
  maxFactor: 2
  # Memory on each GPU that isn't offered to the scheduler, and that growth takes first.
  reserve: 0

# Paths on the node.
host:
  # Where NVIDIA's driver is installed.
  driverRoot: /
  # Has the ledger, the slices' sockets and the shim. It must not be mounted noexec.
  stateDir: /var/lib/gpuslice
  # Has device-plugins/ and pod-resources/.
  kubeletDir: /var/lib/kubelet
  # Where the container runtime reads CDI specs.
  cdiDir: /var/run/cdi

agent:
  # The GPUs to manage, by UUID or index; all of them if empty.
  gpus: []
  # Memory on each GPU that is left to the driver, such as 512Mi; the agent's default if empty.
  headroom: ""
  # What happens to a process that stays over its slice: kill or report.
  overLimit: kill
  # What happens to a pod's process that uses a managed GPU and has no slice: report or kill.
  withoutSlice: report
  # The IMEX channels that pods may get for fabric handles, such as 1-63; all that exist if empty.
  imexChannels: ""
  # Serves /metrics, /healthz and /readyz.
  port: 9410
  resources:
    requests: {cpu: 50m, memory: 128Mi}

plugin:
  # Serves /healthz and /readyz.
  port: 9411
  resources:
    requests: {cpu: 10m, memory: 32Mi}

nameOverride: ""
fullnameOverride: ""
podLabels: {}
podAnnotations: {}
priorityClassName: system-node-critical
# In addition to the label above.
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
# How many nodes an upgrade restarts at a time.
maxUnavailable: 1
