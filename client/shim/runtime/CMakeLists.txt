# All that the shim knows in one process, and how that starts, forks and is checkpointed.
add_library(shim_runtime STATIC runtime.cc startup.cc suspension.cc tool.cc used_code.cc)
target_link_libraries(shim_runtime PUBLIC shim_compute)
