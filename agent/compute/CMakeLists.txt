# Turns on the GPUs.
add_library(agent_compute STATIC mps_link.cc process_gate.cc scheduler.cc stream_watch.cc
                                 turns_account.cc turns_decide.cc)
target_link_libraries(agent_compute PUBLIC common wire)
