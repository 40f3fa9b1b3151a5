add_executable(gpuslice_cli
  admin.cc agent_client.cc main.cc private_agent.cc run.cc slice_view.cc spawn.cc status_text.cc)
set_target_properties(gpuslice_cli PROPERTIES OUTPUT_NAME gpuslice)
target_link_libraries(gpuslice_cli PRIVATE agent_protos common CLI11::CLI11)
add_dependencies(gpuslice_cli gpuslice-agent shim_cuda shim_nvml)
install(TARGETS gpuslice_cli)
