# Pods ask for DOMAIN/memory-gib, and their annotations start with DOMAIN/.
domain: gpuslice.io

# How the memory is offered to Kubernetes: deviceplugin, or dra for Dynamic Resource Allocation, with
# which the scheduler sees each GPU. Read docs/dra.md before you choose or change it.
mode: deviceplugin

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
  # Such as sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: my-secret}].
imagePullSecrets: []

# Which of a node's GPUs a new slice goes on. binpack takes the fullest that fits, which keeps room
# for large slices. spread takes the emptiest, so that fewer pods share a GPU's compute.
# A pod can choose for itself, with the annotation DOMAIN/placement.
placement: binpack

compute:
  # Slices that want the same GPU get its time in proportion to their memory. With false the driver
  # gives each process equal turns, unless a slice on that GPU has a limit or a priority.
  fair: true
  # Runs a DaemonSet for NVIDIA's MPS, which the annotation DOMAIN/concurrent needs. It idles until a
  # pod asks. As with the keeper, an upgrade leaves its pods running.
  mps:
    enabled: true
    resources:
      requests: {cpu: 10m, memory: 16Mi}

growth:
  # A slice may grow to this many times its request; 1 forbids growth.
  maxFactor: 2
  # Lets growth take a namespace past its ResourceQuota.
  burst: false
  # Memory on each GPU that isn't offered to the scheduler, and that growth takes first, such as 4Gi.
  reserve: 0

eviction:
  # A pod can land on a node whose free memory is split across GPUs. Once it has waited this long, it
  # is evicted if a controller will replace it. With 0 the plugin has no right to evict any pod, not
  # even to make room for one of higher priority.
  afterSeconds: 120

# ValidatingAdmissionPolicies refuse pods with mistakes, count growth against quotas, and confine the
# plugin to its own node. They are installed if the cluster has them, as it does from 1.30 on.
admissionPolicies: true

health:
  # A failed GPU is offered again once it answers and has had no critical XID for this long.
  recoverySeconds: 60
  # XIDs that don't make a GPU unhealthy, besides those that are only one program's errors.
  ignoreXids: []

# Paths on the node.
host:
  # Where NVIDIA's driver is installed.
  driverRoot: /
  # Has the ledger, the slices' sockets and the shim. It must not be mounted noexec.
  stateDir: /var/lib/gpuslice
  # The kubelet's --root-dir, such as /var/lib/k0s/kubelet.
  kubeletDir: /var/lib/kubelet
  # Where the container runtime reads CDI specs.
  cdiDir: /var/run/cdi

# For nodes where SELinux is enforcing. These haven't been tried on such a node.
selinux:
  # The type of gpuslice's own pods, such as spc_t.
  type: ""
  # The type to give host.stateDir, so that pods can use its files, such as container_file_t.
  fileType: ""

# Owns the GPUs' memory.
agent:
  # The GPUs to manage, by UUID or index; all of them if empty.
  gpus: []
  # Memory on each GPU that is left to the driver, such as 512Mi; the agent's default if empty.
  headroom: ""
  # What happens to a process that stays over its slice: kill or report.
  overLimit: kill
  # What happens to a pod's process that uses a managed GPU and has no slice: report or kill.
  withoutSlice: report
  # Pods with the same IMEX channel can import each other's memory, on any node of an IMEX domain.
  # So a pod gets a channel, for fabric handles, only by one of these two.
  # The channel that all pods of a namespace share, as a multi-node job needs, such as {training: 5}.
  imexNamespaces: {}
  # Channels for one pod each, such as 1-63. Create each of them on only one node of an IMEX domain.
  imexChannels: ""
  # Serves /metrics, /healthz and /readyz.
  port: 9410
  # Tenants wait for the agent when they need more memory, so a CPU limit slows them.
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# Talks to the kubelet and the API server.
plugin:
  # Serves /metrics, /healthz and /readyz.
  port: 9411
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# Holds the slices' memory while the agent restarts. An upgrade leaves its pods running, so they take
# a new image or new settings only when they are deleted.
keeper:
  # On a busy node a container's share of the CPU follows its request, and this one must keep up
  # with the agent.
  resources:
    requests: {cpu: 50m, memory: 16Mi}

metrics:
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects, such
  # as {release: kube-prometheus-stack}.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap, with the label that Grafana's dashboard sidecar looks for.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

nameOverride: ""
fullnameOverride: ""

# The rest is for the pods of all the DaemonSets. They also tolerate gpuslice's own taints.
podLabels: {}
podAnnotations: {}
priorityClassName: system-node-critical
# In addition to the label above.
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# On how many nodes at a time an upgrade restarts the agent and the plugin: a number or a percentage.
maxUnavailable: 1
