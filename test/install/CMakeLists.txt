add_test(NAME install COMMAND ${CMAKE_COMMAND}
  -Dbuild=${PROJECT_BINARY_DIR} -Dscratch=${CMAKE_CURRENT_BINARY_DIR}/scratch
  -Dbin=${CMAKE_INSTALL_BINDIR} -Dgenerator=${CMAKE_GENERATOR} -Dcompiler=${CMAKE_CXX_COMPILER}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
set_tests_properties(install PROPERTIES TIMEOUT 600)
