# The program's memory: the arena, pools, VMM handles and what it shares.
add_library(shim_memory STATIC
  address_space.cc arena.cc block.cc exports.cc handles.cc heap.cc loan_cache.cc peers.cc pools.cc
  spares.cc views.cc)
target_link_libraries(shim_memory PUBLIC shim_agent)

gpuslice_test(shim_unit_test
  SOURCES block_test.cc ../agent/retry_policy_test.cc ../compute/end_events_test.cc
          ../support/brief_mutex_test.cc ../support/range_set_test.cc
          ../support/visible_devices_test.cc
  LIBRARIES shim_compute)
