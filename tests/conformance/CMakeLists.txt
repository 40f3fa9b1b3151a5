# Also used by the simulator's own tests.
add_library(conformance_support STATIC driver.cc helpers.cc peer.cc)
target_compile_definitions(conformance_support PUBLIC GPUSLICE_SIM_DIR="${GPUSLICE_LIB_DIR}/sim")
target_compile_options(conformance_support PRIVATE -O0 PUBLIC -Wno-sign-compare)
target_link_libraries(conformance_support PUBLIC cuda_headers sim_install GTest::gtest
                                                 ${CMAKE_DL_LIBS})
add_dependencies(conformance_support sim_cuda sim_nvml)

gpuslice_test(conformance_test
  SOURCES allocators_test.cc capture_test.cc driver_test.cc events_test.cc main.cc vmm_test.cc
  LIBRARIES conformance_support)
