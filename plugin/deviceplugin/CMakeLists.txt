# The kubelet's device plugin API.
add_library(plugin_deviceplugin STATIC
  grant.cc identity.cc preparer.cc promise_writer.cc reconciler.cc registrar.cc
  saved_state.cc slice_retrier.cc slice_spec.cc supply.cc)
target_link_libraries(plugin_deviceplugin PUBLIC plugin_container plugin_slices)

# The parts that use gRPC, which tests replace with fakes.
add_library(plugin_kubelet STATIC endpoint.cc kubelet.cc)
target_link_libraries(plugin_kubelet PUBLIC plugin_deviceplugin kubelet_stubs)
gpuslice_optimize_lightly(plugin_deviceplugin plugin_kubelet)
