find_package(nlohmann_json 3.9 REQUIRED)

tutti_test(zoo SOURCES parity.cpp samples.cpp ../apps/command.cpp
  LINK tutti::tutti nlohmann_json::nlohmann_json util)
target_compile_definitions(zoo_test PRIVATE TUTTI_COMMAND="$<TARGET_FILE:tutti_command>"
  TUTTI_GOLDEN="${CMAKE_CURRENT_SOURCE_DIR}/golden.txt")
add_dependencies(zoo_test tutti_command)
