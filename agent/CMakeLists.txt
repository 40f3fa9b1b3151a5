# gpuslice-agent, which owns a node's GPU memory. Its parts are in the folders here.
add_library(agent_flags STATIC flags.cc)
target_link_libraries(agent_flags PUBLIC agent_node PRIVATE CLI11::CLI11)

add_executable(gpuslice-agent main.cc)
target_link_libraries(gpuslice-agent PRIVATE agent_flags agent_service http_server sim_install)
gpuslice_optimize_lightly(agent_flags gpuslice-agent)
add_dependencies(gpuslice-agent sim_cuda sim_nvml)
install(TARGETS gpuslice-agent)

gpuslice_test(agent_test
  SOURCES compute/process_gate_test.cc compute/streams_test.cc compute/turns_test.cc
  hardware/health_test.cc memory/books_test.cc memory/carver_test.cc node/fault_test.cc
  node/line_test.cc node/node_test.cc node/property_test.cc placement/placement_test.cc
  placement/promises_test.cc slice/decisions_test.cc slice/group_test.cc slice/slice_test.cc
  slice/watchdog_test.cc state/keeper_test.cc state/ledger_test.cc telemetry/events_test.cc
  LIBRARIES gpu_model test_node)
