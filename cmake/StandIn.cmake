# gpuslice_stand_in(TARGET NAME REAL HEADER PREFIX HOOKS EXPORTS): makes TARGET stand in for libNAME.so.1.
#
# The real library is its dependency under the name REAL, so the loader resolves there whatever it
# doesn't hook. A linker doesn't look that far, so every other function in HEADER or in the
# folder's unhooked.txt is also defined here with the value 0: that satisfies `-lNAME`, and the
# loader skips such symbols.
function(gpuslice_stand_in target name real header prefix hooks exports)
  file(READ ${header} declared)
  string(REGEX MATCHALL "(CUDAAPI|DECLDIR)[ \n*]+(char\\* )?${prefix}[A-Z][A-Za-z0-9_]*" names "${declared}")
  list(TRANSFORM names REPLACE "^.*[ \n*]" "")
  string(REGEX MATCHALL "__CUDA_API_PT(DS|SZ)\\(${prefix}[A-Za-z0-9_]*" per_thread "${declared}")
  list(TRANSFORM per_thread REPLACE ".*PTDS\\((.*)" "\\1_ptds")
  list(TRANSFORM per_thread REPLACE ".*PTSZ\\((.*)" "\\1_ptsz")
  string(REGEX MATCHALL "${prefix}[A-Z][A-Za-z0-9_]*_v[0-9]\n" versioned "${declared}")
  list(TRANSFORM versioned STRIP)
  file(STRINGS unhooked.txt lines REGEX "^${prefix}")
  string(REGEX MATCHALL "[A-Za-z0-9_]+" listed "${lines}")
  list(APPEND names ${per_thread} ${versioned} ${listed})
  list(REMOVE_DUPLICATES names)

  file(READ ${hooks} table)
  string(REGEX MATCHALL "X\\(${prefix}[A-Za-z0-9_]*" hooked "${table}")
  list(TRANSFORM hooked REPLACE "^X\\(" "")
  list(REMOVE_ITEM names ${hooked})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hooks} unhooked.txt)

  list(TRANSFORM names REPLACE "(.+)" "\".globl \\1\\\\n.type \\1, %function\\\\n\\1:\\\\n\"\n")
  list(JOIN names "" labels)
  file(CONFIGURE OUTPUT ${target}_names.c @ONLY CONTENT
    "__asm__(\".pushsection .link_only, \\\"\\\", %progbits\\n\"\n@labels@\".byte 0\\n.popsection\");\n")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_names.c)

  file(CONFIGURE OUTPUT empty.c CONTENT "")
  add_library(${real} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  add_dependencies(${target} ${real})
  target_link_options(${target} PRIVATE
    "-Wl,--push-state,--no-as-needed,$<TARGET_FILE:${real}>,--pop-state")

  # Where base/layout.h says that the real library is.
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN/gpuslice/driver;/run/gpuslice/driver")
  gpuslice_driver_library(${target} ${name} shim)
  gpuslice_pod_library(${target} ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
endfunction()
