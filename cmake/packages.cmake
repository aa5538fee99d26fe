# What `cpack` makes: a tarball, and on Debian a .deb.
set(CPACK_GENERATOR TGZ)
find_program(TUTTI_DPKG_SHLIBDEPS dpkg-shlibdeps)
if(TUTTI_DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()

set(CPACK_PACKAGE_FILE_NAME tutti-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The tutti authors")
set(CPACK_PACKAGE_DESCRIPTION "\
A C++20 library that splits a batch over workers and returns the answer that one
device would have given, with its headers, and a command that trains networks.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES /\\.git/ /\\.cache/ ${PROJECT_SOURCE_DIR}/build[^/]*/)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)  # Depends on what the binaries link.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)  # With this, installing runs ldconfig.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS dataset-fashion-mnist)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "g++ | c++-compiler, openmpi-bin")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian_layout.cmake)

include(CPack)
