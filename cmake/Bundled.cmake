# For the packages: takes all third-party libraries from the prefix GPUSLICE_BUNDLED, and installs
# those that the programs load beside them.
set(CMAKE_PREFIX_PATH ${GPUSLICE_BUNDLED})
set(ENV{PKG_CONFIG_LIBDIR} ${GPUSLICE_BUNDLED}/lib/pkgconfig)

# An RPATH comes before LD_LIBRARY_PATH, which may have other versions of the same libraries.
string(APPEND CMAKE_EXE_LINKER_FLAGS
       " -L${GPUSLICE_BUNDLED}/lib -Wl,-rpath-link,${GPUSLICE_BUNDLED}/lib,--disable-new-dtags")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

function(gpuslice_bundle_libraries)
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/gpuslice/bundled)
  foreach(program IN LISTS ARGN)
    install(CODE "set(program \"$<TARGET_FILE:${program}>\")\nset(from \"${GPUSLICE_BUNDLED}/lib\")")
    install(CODE [[
      execute_process(COMMAND env LD_LIBRARY_PATH=${from} ldd ${program}
                      OUTPUT_VARIABLE loaded COMMAND_ERROR_IS_FATAL ANY)
      string(REGEX MATCHALL "lib[^/ ]+ =>" names "${loaded}")
      list(TRANSFORM names REPLACE " =>" "")
      foreach(name IN LISTS names)
        if(EXISTS ${from}/${name})
          file(INSTALL ${from}/${name} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/gpuslice/bundled
               FOLLOW_SYMLINK_CHAIN FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
        endif()
      endforeach()]])
  endforeach()
  install(DIRECTORY ${GPUSLICE_BUNDLED}/licenses/ DESTINATION share/doc/gpuslice/bundled
          FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
endfunction()
