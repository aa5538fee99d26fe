# What `cmake --install` puts under the prefix. Every path is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)

install(TARGETS tutti EXPORT tutti)
install(DIRECTORY include/tutti TYPE INCLUDE)
# The library's dependencies are all private, so the exported target is the whole package.
install(EXPORT tutti NAMESPACE tutti:: FILE tutti-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tutti-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tutti_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS tutti_command)
