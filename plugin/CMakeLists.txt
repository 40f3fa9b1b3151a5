# gpuslice-plugin, which offers the agent's memory to Kubernetes. Its parts are in the folders here.
add_executable(gpuslice-plugin device_plugin_mode.cc dra_mode.cc main.cc node_files.cc options.cc)
target_link_libraries(gpuslice-plugin
  PRIVATE agent_client http_server plugin_dra_service plugin_kubelet plugin_scheduling CLI11::CLI11)
gpuslice_optimize_lightly(gpuslice-plugin)
install(TARGETS gpuslice-plugin)

gpuslice_test(plugin_test
  SOURCES container/container_edits_test.cc deviceplugin/lifecycle_test.cc
  deviceplugin/promise_writer_test.cc deviceplugin/registrar_test.cc deviceplugin/supply_test.cc
  deviceplugin/waiting_test.cc dra/dra_test.cc kube/api_test.cc scheduling/evictor_test.cc
  scheduling/metadata_test.cc scheduling/preemptor_test.cc slices/annotations_test.cc
  slices/quota_test.cc
  LIBRARIES plugin_deviceplugin plugin_dra plugin_scheduling)
