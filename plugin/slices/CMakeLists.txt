# A pod's slice, however the kubelet asked for it: annotations, resizing, quotas, events
# and metrics.
add_library(plugin_slices STATIC
  annotations.cc event_relay.cc metrics.cc pod_spec.cc quota_book.cc resizer.cc
  slice_user.cc unstartable.cc)
target_link_libraries(plugin_slices PUBLIC plugin_kube control PkgConfig::prometheus)
gpuslice_optimize_lightly(plugin_slices)
