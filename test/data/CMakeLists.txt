find_package(nlohmann_json 3.9 REQUIRED)
find_package(ZLIB REQUIRED)

tutti_test(data SOURCES ../apps/command.cpp archives.cpp named.cpp weights.cpp
  LINK tutti::tutti nlohmann_json::nlohmann_json ZLIB::ZLIB util)
target_compile_definitions(data_test PRIVATE TUTTI_COMMAND="$<TARGET_FILE:tutti_command>")
add_dependencies(data_test tutti_command)
