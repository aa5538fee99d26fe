find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "tutti: no Python, so scripts/compare.py is not tested")
  return()
endif()

add_test(NAME compare COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/compare_test.py)
set_tests_properties(compare PROPERTIES
  ENVIRONMENT TUTTI_COMMAND=$<TARGET_FILE:tutti_command> TIMEOUT 600)
