# Third-party code. scripts/install-deps provides all of it on Debian 12.
find_package(Threads REQUIRED)

# Only headers are needed from CUDA: the driver is loaded at run time.
file(GLOB cuda_targets ${PROJECT_SOURCE_DIR}/.deps/cuda/targets/*/include)
set(cuda_hints ${cuda_targets} ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13/include
               $ENV{CUDA_HOME}/include /usr/local/cuda/include)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_hints} REQUIRED)
find_path(NVML_INCLUDE_DIR nvml.h HINTS ${cuda_hints} REQUIRED)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR} ${NVML_INCLUDE_DIR})

if(GPUSLICE_TESTS)
  find_package(GTest REQUIRED)
  include(GoogleTest)
  enable_testing()
endif()

if(NOT GPUSLICE_POD_ONLY)
  find_package(absl REQUIRED)
  find_package(CLI11 REQUIRED)
  find_package(nlohmann_json REQUIRED)
  find_package(spdlog REQUIRED)
  find_package(ZLIB REQUIRED)
  find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)  # Used as headers only.
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
  pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++ protobuf)
  pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)
  pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
  pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
  find_program(PROTOC protoc REQUIRED)
  find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
endif()
