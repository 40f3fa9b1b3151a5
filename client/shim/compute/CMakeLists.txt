# Has a process's streams wait for their slice's turn.
add_library(shim_compute STATIC fail_open.cc gate.cc)
target_link_libraries(shim_compute PUBLIC shim_memory)
