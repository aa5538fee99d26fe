get_directory_property(plugins DIRECTORY ${PROJECT_SOURCE_DIR}/plugins BUILDSYSTEM_TARGETS)
list(TRANSFORM plugins REPLACE ".+" "$<TARGET_FILE:\\0>")
add_test(NAME exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports
  ${PROJECT_SOURCE_DIR}/include/tutti $<TARGET_FILE:tutti> ${plugins})

# The quick routes, from this build. Nobody ships one with sanitizers.
set(routes find_package pkg-config)
if(NOT TUTTI_SANITIZE AND PROJECT_IS_TOP_LEVEL)
  list(APPEND routes tarball subproject)
  if(TUTTI_DPKG_SHLIBDEPS)
    list(APPEND routes deb)
  endif()
endif()
add_test(NAME install COMMAND
  ${PROJECT_SOURCE_DIR}/scripts/install-check --build ${PROJECT_BINARY_DIR} ${routes})
set_tests_properties(install PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER} TIMEOUT 600)
