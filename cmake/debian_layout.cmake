# CPack runs this on the installed files. For a .deb, it puts the licence and the zsh completion
# where Debian looks for them.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()
set(share ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share)
file(COPY_FILE ${share}/doc/tutti/LICENSE ${share}/doc/tutti/copyright)
if(EXISTS ${share}/zsh)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
endif()
