# The Kubernetes API: pods, Events, evictions and quotas.
add_library(plugin_kube STATIC
  api_server.cc event_recorder.cc eviction.cc names.cc pod_cache.cc pod_json.cc quantity.cc quota.cc
  watch.cc)
target_link_libraries(plugin_kube
  PUBLIC common nlohmann_json::nlohmann_json PRIVATE PkgConfig::curl)
gpuslice_optimize_lightly(plugin_kube)
