# What every program outside a pod needs: files, text, sizes, logs, threads and HTTP.
add_library(common STATIC
  daemon.cc driver_files.cc files.cc lookup.cc printable.cc probe.cc size.cc state_dir.cc text.cc worker.cc)
target_compile_definitions(common PRIVATE GPUSLICE_VERSION="${PROJECT_VERSION}")
target_link_libraries(common PUBLIC base loader absl::cleanup absl::statusor absl::str_format absl::strings
                                    absl::synchronization absl::time spdlog::spdlog)

add_library(http_server STATIC http_server.cc tcp_listener.cc)
target_link_libraries(http_server PUBLIC common PRIVATE PkgConfig::microhttpd)

gpuslice_test(common_test SOURCES common_test.cc http_server_test.cc LIBRARIES http_server)
