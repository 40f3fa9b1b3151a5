# gpuslice-mps, which runs NVIDIA's MPS servers so that they outlive the agent.
add_executable(gpuslice-mps control_daemon.cc main.cc)
target_link_libraries(gpuslice-mps PRIVATE common wire CLI11::CLI11)
gpuslice_optimize_lightly(gpuslice-mps)
install(TARGETS gpuslice-mps)
