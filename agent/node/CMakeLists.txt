# All of a node's GPUs and slices: making, placing, restoring and ending them.
add_library(agent_node STATIC
  build_slice.cc compute.cc drained_node.cc gpu_set.cc lifecycle.cc node.cc placer.cc promise_guard.cc
  slice_table.cc status.cc)
target_link_libraries(agent_node PUBLIC agent_api agent_placement agent_session agent_state)
