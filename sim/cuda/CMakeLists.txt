# The simulated libcuda.so.1.
add_library(sim_cuda SHARED
  allocations.cc arrays.cc contexts.cc copies.cc devices.cc entry_points.cc envelope.cc errors.cc
  events.cc graphs.cc kernels.cc pointers.cc pools.cc resources.cc stream_queue.cc streams.cc
  vmm.cc)
target_link_libraries(sim_cuda PRIVATE cuda_headers sim_machine)
gpuslice_driver_library(sim_cuda cuda sim)
gpuslice_pod_library(sim_cuda ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
