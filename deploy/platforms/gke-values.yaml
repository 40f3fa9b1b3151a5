# Values for GKE Standard with Google's driver installer. Rendered, but not tried.
host:
  driverRoot: /home/kubernetes/bin/nvidia
  # Container-Optimized OS mounts /var noexec.
  stateDir: /home/kubernetes/bin/gpuslice
