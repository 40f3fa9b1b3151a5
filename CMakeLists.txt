cmake_minimum_required(VERSION 3.25)
project(gpuslice VERSION 0.1.0 LANGUAGES C CXX)

option(GPUSLICE_TESTS "Build the tests" ON)
option(GPUSLICE_POD_ONLY "Build only the code that runs in pods, which needs no gRPC" OFF)
set(GPUSLICE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
set(GPUSLICE_BUNDLED "" CACHE PATH "A prefix with the libraries to put in the packages")

include(cmake/Settings.cmake)
if(GPUSLICE_BUNDLED)
  include(cmake/Bundled.cmake)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/StandIn.cmake)
include(cmake/Layers.cmake)

# From the bottom up: a folder uses only those before it.
set(folders
  base gpu protocol
  sim sim/cuda sim/nvml
  client/lib
  client/shim/support client/shim/agent client/shim/memory client/shim/compute
  client/shim/runtime client/shim/hooks client/shim/nvml)
set(test_folders tests/conformance tests/shim)
if(NOT GPUSLICE_POD_ONLY)
  list(APPEND folders
    loader common protos control keeper mps
    agent/hardware agent/limits agent/telemetry agent/memory agent/compute agent/slice
    agent/session agent/placement agent/state agent/api agent/node agent
    plugin/kube plugin/container plugin/ldcache plugin/slices plugin/scheduling plugin/deviceplugin
    plugin/dra plugin
    cli/doctor cli)
  list(APPEND test_folders agent/testing tests/fuzz tests/simulation)
endif()

foreach(folder IN LISTS folders ITEMS tests/programs)
  add_subdirectory(${folder})
endforeach()
gpuslice_check_layers(${folders})

if(GPUSLICE_TESTS)
  foreach(folder IN LISTS test_folders)
    add_subdirectory(${folder})
  endforeach()
endif()
if(NOT GPUSLICE_POD_ONLY)
  include(cmake/Packaging.cmake)
endif()
