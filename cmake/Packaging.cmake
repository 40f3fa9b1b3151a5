# What an installation has besides the build's own outputs, and how CPack wraps it.
set(packaging ${PROJECT_SOURCE_DIR}/packaging)

install(DIRECTORY ${packaging}/systemd/ DESTINATION lib/systemd/system)
install(FILES LICENSE DESTINATION share/doc/gpuslice RENAME copyright)
install(FILES README.md DESTINATION share/doc/gpuslice)
install(DIRECTORY docs DESTINATION share/doc/gpuslice)

if(NOT GPUSLICE_BUNDLED)
  return()
endif()
gpuslice_bundle_libraries(gpuslice_cli gpuslice-agent gpuslice-keeper gpuslice-mps gpuslice-plugin)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The gpuslice maintainers" CACHE STRING "The .deb's Maintainer")
set(CPACK_PACKAGE_FILE_NAME gpuslice-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Splits a GPU's memory between programs and pods")
set(CPACK_PACKAGE_DESCRIPTION
    "An agent owns the memory of NVIDIA GPUs and hands it out as slices, and an
unmodified CUDA program sees its slice as a smaller GPU. This package has the
agent, its keeper, the Kubernetes device plugin, the gpuslice command and
libgpuslice. Real GPUs need NVIDIA's driver, R525 or newer.")
# Whatever the umask.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28)")
string(REPLACE x86_64 amd64 architecture ${CMAKE_SYSTEM_PROCESSOR})
string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${architecture})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${packaging}/debian/postinst ${packaging}/debian/prerm ${packaging}/debian/postrm
    ${packaging}/debian/triggers)
include(CPack)
