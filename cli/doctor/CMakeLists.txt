# The checks of `gpuslice doctor`. They open the GPUs with the agent's own code.
add_library(cli_doctor STATIC cdi_check.cc gpu_checks.cc host_checks.cc kubelet_checks.cc machine.cc)
target_link_libraries(cli_doctor
  PUBLIC agent_limits PRIVATE sim_install nlohmann_json::nlohmann_json)
target_include_directories(cli_doctor SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
gpuslice_optimize_lightly(cli_doctor)
