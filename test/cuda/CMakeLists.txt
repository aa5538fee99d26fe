if(NOT TARGET tutti_cuda)
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "Skipped: CMake found no CUDA Toolkit")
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
    TUTTI_STAND_IN_CACHE=${cache} ${ARGN})
  set(changes
    LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:tutti_stand_in>
    CUDA_VISIBLE_DEVICES=unset:)
  set_tests_properties(${test} PROPERTIES
    ENVIRONMENT "${variables}" ENVIRONMENT_MODIFICATION "${changes}"
    FAIL_REGULAR_EXPRESSION "stand-in: " FIXTURES_SETUP cuda_kernels TIMEOUT 600)
endfunction()

tutti_test(cuda_device SOURCES convolution_test.cpp device_test.cpp LINK tutti_work_cases)
tutti_test(cuda_stand_in SOURCES strictness_test.cpp survey_test.cpp LINK tutti_cuda_parts)
tutti_test(cuda_collectives SOURCES collectives_test.cpp LINK tutti_collectives)
foreach(test cuda_device cuda_stand_in cuda_collectives)
  tutti_on_stand_in(${test})
  add_dependencies(${test}_test tutti_cuda ${stand_ins})
endforeach()

# This one comes last, and gives the real NVRTC every kernel that the others left in the cache.
tutti_test(cuda_toolkit SOURCES toolkit_test.cpp LINK tutti_cuda_parts)
set_source_files_properties(toolkit_test.cpp PROPERTIES
  COMPILE_DEFINITIONS DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}")
set_tests_properties(cuda_toolkit PROPERTIES
  ENVIRONMENT TUTTI_STAND_IN_CACHE=${cache} FIXTURES_REQUIRED cuda_kernels PROCESSORS 2)
