add_library(wire STATIC packet.cc wire.cc)
gpuslice_test(wire_test SOURCES wire_test.cc LIBRARIES wire)

add_subdirectory(lib)
add_subdirectory(shim)
