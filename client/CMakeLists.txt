add_library(wire STATIC wire.cc)
gpuslice_test(wire_test SOURCES wire_test.cc LIBRARIES wire)

foreach(part shim lib)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
