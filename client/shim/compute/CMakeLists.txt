# Has a process's streams wait for their slice's turn.
add_library(shim_compute STATIC end_events.cc fail_open.cc gate.cc gate_ends.cc)
target_link_libraries(shim_compute PUBLIC shim_memory)
