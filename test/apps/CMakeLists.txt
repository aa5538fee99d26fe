find_package(nlohmann_json 3.9 REQUIRED)

tutti_test(command SOURCES command.cpp completion.cpp errors.cpp files.cpp large_models.cpp output.cpp
  predict.cpp resilience.cpp results.cpp stored_checkpoints.cpp bench.cpp
  LINK tutti::tutti nlohmann_json::nlohmann_json util)
target_compile_definitions(command_test PRIVATE TUTTI_COMMAND="$<TARGET_FILE:tutti_command>"
  COMPLETION_SCRIPT="${PROJECT_SOURCE_DIR}/apps/tutti/completion/tutti.bash"
  STORED_CHECKPOINTS="${CMAKE_CURRENT_SOURCE_DIR}/checkpoints/")
add_dependencies(command_test tutti_command)
