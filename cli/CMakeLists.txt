# The gpuslice command.
add_library(cli_text STATIC status_text.cc timeout.cc)
target_link_libraries(cli_text PUBLIC common messages)

add_executable(gpuslice_cli
  admin.cc doctor.cc drain.cc find_agent.cc main.cc private_agent.cc run.cc slice_mounts.cc
  slice_view.cc spawn.cc)
set_target_properties(gpuslice_cli PROPERTIES OUTPUT_NAME gpuslice)
target_link_libraries(gpuslice_cli
  PRIVATE agent_client cli_doctor cli_text sim_install CLI11::CLI11 nlohmann_json::nlohmann_json)
gpuslice_optimize_lightly(cli_text gpuslice_cli)
add_dependencies(gpuslice_cli gpuslice-agent gpuslice-mps shim_cuda shim_nvml)
install(TARGETS gpuslice_cli)

gpuslice_test(cli_test SOURCES status_text_test.cc LIBRARIES cli_text)
