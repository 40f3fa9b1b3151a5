# Values for nodes whose driver NVIDIA's GPU Operator installs. Rendered, but not tried.
host:
  # Leave this out if the driver is installed on the node itself.
  driverRoot: /run/nvidia/driver
# The operator, from 26.7, changes this label before it unloads the driver. The agent and the keeper
# then leave the node until it has finished. With an older operator, leave this out.
nodeSelector:
  nvidia.com/gpu.deploy.client: "true"
agent:
  # The operator's validator needs room for a CUDA context, and has no slice.
  headroom: 1Gi
