# Containers, locks and fds for code that lives in other programs.
add_library(shim_support STATIC private_fd.cc range_set.cc scoped_variable.cc slice_dir.cc
                                visible_devices.cc)
target_link_libraries(shim_support PUBLIC gpu wire)
