# What `cmake --install` puts under the prefix. Every path is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS tutti EXPORT tutti)
install(DIRECTORY include/tutti TYPE INCLUDE)
set(doc_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/tutti)  # Not DOCDIR, which a parent project names.
install(FILES LICENSE NOTICES.md DESTINATION ${doc_folder})

# For find_package. The library's dependencies are all private, so its target is the whole package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
install(EXPORT tutti NAMESPACE tutti:: FILE tutti-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tutti-config-version.cmake DESTINATION ${package_folder})

# For pkg-config.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(TUTTI_SANITIZE)
  set(sanitizers " -fsanitize=${TUTTI_SANITIZE}")
endif()
configure_file(cmake/tutti.pc.in tutti.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tutti.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET tutti_command)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET tutti_command APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS tutti_command)
  install(FILES apps/tutti/completion/tutti.bash RENAME tutti
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES apps/tutti/completion/tutti.zsh RENAME _tutti
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  install(FILES README.md DESTINATION ${doc_folder})
  install(DIRECTORY docs DESTINATION ${doc_folder})
endif()
