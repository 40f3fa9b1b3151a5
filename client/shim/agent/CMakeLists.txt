# The connection to the agent, and the chunks and loans that come over it.
add_library(shim_agent STATIC compute_link.cc connection.cc grant.cc lender.cc usage_meter.cc)
target_link_libraries(shim_agent PUBLIC shim_support)
