# A node on the simulated driver, for tests.
add_library(test_node STATIC test_node.cc)
target_link_libraries(test_node PUBLIC agent_node sim_install GTest::gmock)
target_compile_options(test_node PRIVATE -O0)
target_compile_definitions(test_node PUBLIC GPUSLICE_TESTDATA="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(test_node sim_cuda sim_nvml)

# A GPU's queues and time slices, for tests of turns.
add_library(gpu_model STATIC gpu_model.cc)
target_link_libraries(gpu_model PUBLIC agent_compute)
