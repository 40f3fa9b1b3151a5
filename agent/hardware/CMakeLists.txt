# The GPUs, their health, and the machine's processes.
add_library(agent_hardware STATIC device.cc hardware.cc health.cc host.cc stopped_thread.cc)
target_link_libraries(agent_hardware PUBLIC common gpu wire)
