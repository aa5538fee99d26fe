# The C++ in the docs is compiled and run, one page at a time.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT pages.cpp DEPENDS ${pages} blocks.cmake extract.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake)
add_executable(docs_pages pages.cpp)
tutti_configure_test(docs_pages)
target_compile_options(docs_pages PRIVATE -Wno-unused-variable -Wno-unused-but-set-variable)
target_link_libraries(docs_pages PRIVATE tutti::tutti)
set_target_properties(docs_pages PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF
  DISABLE_PRECOMPILE_HEADERS ON)  # So that a page which lacks an include fails.

add_test(NAME docs COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -DPROGRAM=$<TARGET_FILE:docs_pages>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
