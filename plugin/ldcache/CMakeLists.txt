# The hook that makes a container's loader find the shim, whatever its image has.
add_library(cuda_compat STATIC compat.cc)
target_link_libraries(cuda_compat PUBLIC loader nlohmann_json::nlohmann_json)

add_executable(gpuslice-ldcache main.cc)
target_link_libraries(gpuslice-ldcache PRIVATE cuda_compat)
set_target_properties(gpuslice-ldcache PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GPUSLICE_LIB_DIR})
if(NOT GPUSLICE_SANITIZE)
  # The container runtime runs it on the host, whose libraries are unknown.
  target_link_options(gpuslice-ldcache PRIVATE -static-pie -Wl,--gc-sections -s)
endif()
install(TARGETS gpuslice-ldcache RUNTIME DESTINATION lib/gpuslice)

gpuslice_test(ldcache_test SOURCES ldcache_test.cc LIBRARIES common cuda_compat)
if(TARGET ldcache_test)
  add_dependencies(ldcache_test gpuslice-ldcache)
  target_compile_definitions(ldcache_test PRIVATE HOOK="$<TARGET_FILE:gpuslice-ldcache>")
endif()
