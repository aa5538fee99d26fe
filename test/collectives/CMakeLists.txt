tutti_test(collectives SOURCES groups.cpp shared_memory.cpp LINK tutti_collectives)

# The protocol between ranks once more, under ThreadSanitizer. Its older runtimes cannot start where
# addresses are highly randomised, so a probe is run with and without `setarch -R`.
set(probe ${CMAKE_CURRENT_BINARY_DIR}/thread_sanitizer_probe)
set(status unavailable)
if(NOT TUTTI_SANITIZE)
  file(CONFIGURE OUTPUT ${probe}.cpp CONTENT "int main() {}")
  try_compile(probe_built ${probe}_build ${probe}.cpp
    COMPILE_DEFINITIONS -fsanitize=thread LINK_OPTIONS -fsanitize=thread COPY_FILE ${probe})
  foreach(way "setarch;${CMAKE_SYSTEM_PROCESSOR};-R" env)
    if(probe_built AND NOT status EQUAL 0)
      set(launcher ${way})
      execute_process(COMMAND ${launcher} ${probe} RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
    endif()
  endforeach()
endif()

if(status EQUAL 0)
  set(sources
    shmem/control_block.cpp shmem/doorbell.cpp shmem/proxy_queues.cpp shmem/liveness_mutex.cpp
    shmem/mailbox.cpp test/shmem/mailbox.cpp
    collectives/peer_transport.cpp collectives/reduce_blocks.cpp collectives/hierarchical.cpp
    collectives/shared_memory.cpp test/collectives/groups.cpp test/collectives/shared_memory.cpp)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(races_test ${sources})
  tutti_configure_test(races_test)
  set_target_properties(races_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  target_compile_options(races_test PRIVATE -fsanitize=thread)
  target_link_options(races_test PRIVATE -fsanitize=thread)
  target_link_libraries(races_test PRIVATE tutti_test_main tutti_core)
  add_test(NAME races COMMAND ${launcher} $<TARGET_FILE:races_test>)
else()
  add_test(NAME races COMMAND ${CMAKE_COMMAND} -E echo
    "skipped: ThreadSanitizer cannot run here, or beside another sanitizer")
endif()
set_tests_properties(races PROPERTIES TIMEOUT 600 SKIP_REGULAR_EXPRESSION "skipped: Thread")
