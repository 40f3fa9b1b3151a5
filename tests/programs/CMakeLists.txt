add_executable(tenant tenant.cc)
target_link_libraries(tenant PRIVATE gpu)
if(NOT GPUSLICE_SANITIZE)
  target_link_options(tenant PRIVATE -static-libstdc++ -static-libgcc)  # It runs in bare images.
endif()
set_target_properties(tenant PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GPUSLICE_TEST_DIR})
