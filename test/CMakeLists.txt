find_package(doctest REQUIRED)

function(tutti_configure_test target)
  tutti_configure_unoptimised(${target})
  target_compile_definitions(${target} PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PRIVATE doctest::doctest)
endfunction()

add_library(tutti_test_main STATIC support/main.cpp)
tutti_configure_test(tutti_test_main)

# tutti_test(name SOURCES ... LINK ... ARGS ...) adds the program <name>_test, and the test <name>.
# A folder's tests link that folder alone, so a call upward fails to link.
function(tutti_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK;ARGS" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  tutti_configure_test(${name}_test)
  target_link_libraries(${name}_test PRIVATE tutti_test_main ${arg_LINK})
  add_test(NAME ${name} COMMAND ${name}_test ${arg_ARGS})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200)
endfunction()

# Adds the test <name>_shared_plan, which runs the command with every op split over the workers. At the
# sizes that tests use, the cost model would choose the replicated plan.
function(tutti_test_shared name)
  add_test(NAME ${name}_shared_plan COMMAND ${ARGN})
  set_tests_properties(${name}_shared_plan PROPERTIES TIMEOUT 1200 ENVIRONMENT TUTTI_PLAN=shared)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
