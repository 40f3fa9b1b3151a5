# Values for OpenShift, and for RHEL with SELinux enforcing. Rendered, but not tried.
selinux:
  type: spc_t
  fileType: container_file_t
