tutti_test(hosts_parts SOURCES parts.cpp LINK tutti_master)

if(NOT TARGET tutti_mpi)
  add_test(NAME hosts COMMAND ${CMAKE_COMMAND} -E echo "Skipped: CMake found no MPI")
  set_tests_properties(hosts PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

# What every host runs: cases that all pass together, and scenarios for the launches to pick.
add_executable(hosts_program scenarios.cpp together.cpp ../team/batch_test.cpp
  ../faults/commits.cpp ../faults/processes.cpp)
tutti_configure_test(hosts_program)
target_link_libraries(hosts_program PRIVATE tutti_test_main tutti::tutti)
add_dependencies(hosts_program tutti_mpi)

find_package(nlohmann_json 3.9 REQUIRED)
set(launch ${CMAKE_CURRENT_SOURCE_DIR}/launch)
tutti_test(hosts SOURCES launches.cpp LINK tutti::tutti nlohmann_json::nlohmann_json)
target_compile_definitions(hosts_test PRIVATE LAUNCH="${launch}"
  HOSTS_PROGRAM="$<TARGET_FILE:hosts_program>" TUTTI_COMMAND="$<TARGET_FILE:tutti_command>")
add_dependencies(hosts_test hosts_program tutti_command)

foreach(hosts 2 3)
  add_test(NAME hosts_${hosts} COMMAND ${launch} ${hosts} $<TARGET_FILE:hosts_program>)
  add_test(NAME hosts_${hosts}_property COMMAND ${launch} ${hosts} $<TARGET_FILE:property_test>)
  set_tests_properties(hosts_${hosts}_property PROPERTIES ENVIRONMENT TUTTI_TEST_CASES=4)
  set_tests_properties(hosts_${hosts} hosts_${hosts}_property PROPERTIES TIMEOUT 600 PROCESSORS 2)
endforeach()

# Under this plan, hosts divide an input's rows by their sizes, so a sum over scattered data may
# round otherwise.
tutti_test_shared(hosts ${launch} 2 $<TARGET_FILE:hosts_program>
  "--test-case-exclude=*gives the bits of the same batch*")
tutti_test_shared(hosts_property ${launch} 2 $<TARGET_FILE:property_test>)
set_property(TEST hosts_property_shared_plan APPEND PROPERTY ENVIRONMENT TUTTI_TEST_CASES=8)
set_tests_properties(hosts_shared_plan hosts_property_shared_plan PROPERTIES PROCESSORS 2)

set(bench ${launch} 2 $<TARGET_FILE:tutti_command> bench --device cpu --workers 1)
add_test(NAME hosts_bench COMMAND ${bench} --seconds 0.01 --largest 1 --json)
set_tests_properties(hosts_bench PROPERTIES PASS_REGULAR_EXPRESSION "\"hosts\":2,.*\"kib\":1024,")
add_test(NAME hosts_bench_refusal COMMAND ${bench} --only training)
set_tests_properties(hosts_bench_refusal PROPERTIES PASS_REGULAR_EXPRESSION "measures one host")
set_tests_properties(hosts_bench hosts_bench_refusal PROPERTIES TIMEOUT 600 PROCESSORS 2)

if(TARGET tutti_cuda)  # With GPUs of their own (NCCL), and with one for all (staged).
  set(cache ${PROJECT_BINARY_DIR}/test/cuda/cache)  # Of kernels, for tutti_on_stand_in.
  foreach(gpus 4 1)
    add_test(NAME hosts_cuda_${gpus} COMMAND ${launch} 2 $<TARGET_FILE:hosts_program>)
    tutti_on_stand_in(hosts_cuda_${gpus} TUTTI_TEST_DEVICE=cuda TUTTI_STAND_IN_GPUS=${gpus})
  endforeach()
endif()
