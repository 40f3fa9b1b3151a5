# The books and the slices, which need no protobuf.
add_library(agent_core STATIC
  card.cc carver.cc device.cc events.cc group.cc hardware.cc host.cc placement.cc share.cc slice.cc
  slice_requests.cc slice_server.cc slice_watch.cc stock.cc watchdog.cc)
target_link_libraries(agent_core PUBLIC common gpu wire)

find_package(ZLIB REQUIRED)
add_library(agent_node STATIC fabric.cc ledger.cc metrics.cc node.cc spec.cc)
target_link_libraries(agent_node PUBLIC agent_core agent_protos PRIVATE PkgConfig::prometheus ZLIB::ZLIB)

add_executable(gpuslice-agent flags.cc main.cc service.cc)
target_link_libraries(gpuslice-agent PRIVATE agent_node http_server sim_install CLI11::CLI11)
add_dependencies(gpuslice-agent sim_cuda sim_nvml)
install(TARGETS gpuslice-agent)
