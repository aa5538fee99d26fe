add_subdirectory(tutti)
if(TUTTI_BUILD_TESTS)
  add_subdirectory(examples)
endif()
