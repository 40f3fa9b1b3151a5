add_library(gpu STATIC driver.cc nvml.cc vmm.cc)
target_link_libraries(gpu PUBLIC cuda_headers ${CMAKE_DL_LIBS})
