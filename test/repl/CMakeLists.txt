tutti_test(repl SOURCES commands_test.cpp finding_test.cpp inside_test.cpp language_test.cpp prompt.cpp
  LINK tutti::tutti)

# The command at a terminal and in a pipe, and the program of the tutorial.
find_package(nlohmann_json 3.9 REQUIRED)
tutti_test(debugging SOURCES terminal.cpp terminal_test.cpp trace_test.cpp tutorial_test.cpp
  LINK tutti::tutti nlohmann_json::nlohmann_json util)
add_executable(example_two_bugs ${PROJECT_SOURCE_DIR}/apps/examples/two_bugs.cpp)
tutti_configure_test(example_two_bugs)
target_link_libraries(example_two_bugs PRIVATE tutti::tutti)
target_compile_definitions(debugging_test PRIVATE
  TUTTI_COMMAND="$<TARGET_FILE:tutti_command>" TWO_BUGS="$<TARGET_FILE:example_two_bugs>"
  TUTORIAL="${PROJECT_SOURCE_DIR}/docs/debugging.md")
add_dependencies(debugging_test tutti_command example_two_bugs)
