# It runs inside a slice, so pytest starts it and ctest doesn't.
add_executable(shim_test
  cache_test.cc capture_test.cc contexts_test.cc faults_test.cc fixture.cc gpus_test.cc ipc_test.cc
  limit_test.cc main.cc nvml_test.cc pointers_test.cc processes_test.cc property_test.cc
  reach_test.cc sharing_test.cc vmm_test.cc ways.cc)
target_link_libraries(shim_test PRIVATE conformance_support Threads::Threads)
target_compile_options(shim_test PRIVATE -O0)
set_target_properties(shim_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GPUSLICE_TEST_DIR})
add_dependencies(shim_test shim_cuda shim_nvml)
