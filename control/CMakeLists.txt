# What the agent shares with the programs that call it.
add_library(control STATIC compute_settings.cc promise_file.cc waiting_line.cc)
target_link_libraries(control PUBLIC common messages)

add_library(agent_client STATIC agent_client.cc)
target_link_libraries(agent_client PUBLIC control agent_stubs)
