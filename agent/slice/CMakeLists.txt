# One slice: its size, its processes, and holding them to that size.
add_library(agent_slice STATIC
  budget.cc decisions.cc enforcer.cc group.cc process_table.cc reclaimer.cc recovery.cc slice.cc
  usage_publisher.cc watchdog.cc)
target_link_libraries(agent_slice PUBLIC agent_compute agent_memory agent_telemetry)
