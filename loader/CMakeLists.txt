# Where the dynamic loader finds libraries. It needs only the standard library.
add_library(loader STATIC copies.cc ld_cache.cc)
target_compile_definitions(loader PUBLIC GPUSLICE_MULTIARCH="${CMAKE_SYSTEM_PROCESSOR}-linux-gnu")
target_link_libraries(loader PUBLIC base)
