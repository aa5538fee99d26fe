if(NOT TARGET tutti_cuda)
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "Skipped: CMake found no CUDA Toolkit, cuDNN or NCCL")
  set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

find_package(CUDAToolkit REQUIRED QUIET)
add_subdirectory(stand_in)
set(cache ${CMAKE_CURRENT_BINARY_DIR}/cache)

# Runs an existing test on the stand-in, with further variables, and fails it on any complaint.
function(tutti_on_stand_in test)
  set(variables
    TUTTI_PLUGIN_PATH=$<TARGET_FILE_DIR:tutti_cuda> TUTTI_CACHE_DIR=${cache}/plugin
    TUTTI_STAND_IN_CACHE=${cache} TUTTI_STRICT=1 ${ARGN})
  set(changes
    LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:tutti_stand_in_cuda>
    CUDA_VISIBLE_DEVICES=unset:)
  set_tests_properties(${test} PROPERTIES
    ENVIRONMENT "${variables}" ENVIRONMENT_MODIFICATION "${changes}"
    FAIL_REGULAR_EXPRESSION "stand-in: " FIXTURES_SETUP cuda_kernels TIMEOUT 600)
endfunction()

set(parts tutti_cuda_parts tutti_nccl)
tutti_test(cuda_device SOURCES convolution_test.cpp device_test.cpp LINK tutti_work_cases)
tutti_test(cuda_stand_in SOURCES strictness_test.cpp probe_test.cpp LINK ${parts})
tutti_test(cuda_collectives SOURCES collectives_test.cpp LINK tutti_collectives)
tutti_test(cuda_fallbacks SOURCES fallback_test.cpp libraries_test.cpp LINK tutti::tutti)
target_compile_definitions(cuda_fallbacks_test PRIVATE
  STAND_IN="$<TARGET_FILE_DIR:tutti_stand_in_cuda>")
tutti_test(cuda_fast_paths SOURCES fast_paths_test.cpp fusion_test.cpp next_batch_test.cpp
  LINK tutti::tutti)
foreach(test cuda_device cuda_fast_paths cuda_stand_in cuda_collectives cuda_fallbacks)
  tutti_on_stand_in(${test})
  add_dependencies(${test}_test tutti_cuda ${stand_ins})
endforeach()

# This one comes last, and gives the real NVRTC every kernel that the others left in the cache.
tutti_test(cuda_toolkit SOURCES toolkit_test.cpp LINK ${parts})
set_source_files_properties(toolkit_test.cpp PROPERTIES
  COMPILE_DEFINITIONS DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}")
set_tests_properties(cuda_toolkit PROPERTIES
  ENVIRONMENT TUTTI_STAND_IN_CACHE=${cache} FIXTURES_REQUIRED cuda_kernels PROCESSORS 2)

# The tests of the public API, again: with a GPU for each worker (NCCL), and with one for all.
# Left out are second derivatives, whose many kernels take minutes to build, and CPU-only cases.
set(api_tests ops property spread team faults)
set(ops_cases "-tce=every second derivative*")
set(ops_shared_cases "-tc=every op matches*")
set(faults_cases "-tce=a chain of*,64 workers*,soak: calls*")
set(faults_shared_cases "-sf=*/chaos.cpp,*/deaths.cpp,*/throws.cpp")
foreach(test IN LISTS api_tests)
  add_test(NAME cuda_${test} COMMAND ${test}_test ${${test}_cases})
  tutti_on_stand_in(cuda_${test} TUTTI_TEST_DEVICE=cuda)
  add_test(NAME cuda_${test}_shared COMMAND ${test}_test ${${test}_shared_cases})
  tutti_on_stand_in(cuda_${test}_shared TUTTI_TEST_DEVICE=cuda TUTTI_STAND_IN_GPUS=1)
endforeach()
add_test(NAME cuda_repl COMMAND repl_test "-tc=on any device*")
tutti_on_stand_in(cuda_repl TUTTI_TEST_DEVICE=cuda)
add_test(NAME cuda_bench COMMAND tutti_command bench --device cuda --workers 2 --seconds 0
  --largest 1 --only machine,calls,collectives)
tutti_on_stand_in(cuda_bench)

add_executable(cuda_counts counts.cpp)
tutti_configure_test(cuda_counts)
find_package(nlohmann_json REQUIRED)
target_link_libraries(cuda_counts PRIVATE tutti_nn tutti_cuda_parts nlohmann_json::nlohmann_json)
add_dependencies(cuda_counts tutti_cuda ${stand_ins})

# What scripts/gpu-check puts in its bundle.
add_executable(cuda_benchmark benchmark.cpp)
tutti_configure_test(cuda_benchmark)
target_link_libraries(cuda_benchmark PRIVATE tutti::tutti)
get_directory_property(examples DIRECTORY ${PROJECT_SOURCE_DIR}/apps/examples BUILDSYSTEM_TARGETS)
list(FILTER examples INCLUDE REGEX ^example_)
list(TRANSFORM api_tests APPEND _test OUTPUT_VARIABLE bundled)
list(APPEND bundled ${examples} cuda_benchmark cuda_collectives_test cuda_device_test
  cuda_fast_paths_test faults_master repl_test tutti_command tutti_cuda)
add_custom_target(tutti_gpu_check)
add_dependencies(tutti_gpu_check ${bundled} ${stand_ins})
list(TRANSFORM bundled REPLACE ".+" "$<TARGET_FILE:\\0>\n")
string(JOIN "" bundled ${bundled})
file(GENERATE OUTPUT bundled.txt CONTENT "${bundled}")

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  foreach(test bundle counts)
    add_test(NAME cuda_${test} COMMAND ${Python3_EXECUTABLE} -B
      ${CMAKE_CURRENT_SOURCE_DIR}/${test}_test.py)
    set_tests_properties(cuda_${test} PROPERTIES
      ENVIRONMENT TUTTI_BUILD_DIR=${PROJECT_BINARY_DIR} TIMEOUT 600)
  endforeach()
endif()
