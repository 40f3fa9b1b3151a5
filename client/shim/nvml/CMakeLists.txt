# The shim's libnvidia-ml.so.1, which shows a slice as a smaller GPU.
add_library(shim_nvml SHARED hooks.cc query.cc smi_table.cc)
target_link_libraries(shim_nvml PRIVATE shim_support)
gpuslice_stand_in(shim_nvml nvidia-ml gpuslice-real-nvml ${NVML_INCLUDE_DIR}/nvml.h nvml
                  ${CMAKE_CURRENT_SOURCE_DIR}/hooks.cc nvml.map)
