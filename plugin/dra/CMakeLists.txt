# Dynamic Resource Allocation: the node's ResourceSlice, and the slices of its ResourceClaims.
add_library(plugin_dra STATIC
  claim.cc claim_preparer.cc claim_promises.cc claim_reconciler.cc claim_restorer.cc devices.cc
  growth_notices.cc publisher.cc templates.cc)
target_link_libraries(plugin_dra PUBLIC plugin_container plugin_slices)

# The part that uses gRPC.
add_library(plugin_dra_service STATIC service.cc)
target_link_libraries(plugin_dra_service PUBLIC plugin_dra dra_stubs)
gpuslice_optimize_lightly(plugin_dra plugin_dra_service)
