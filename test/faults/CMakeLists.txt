# What the tests start when they need a master that is a process of its own. It lies beside them.
add_executable(faults_master master.cpp)
tutti_configure_test(faults_master)
target_link_libraries(faults_master PRIVATE tutti::tutti)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # It is GNU's OpenMP that a fork would hang.
  set_source_files_properties(master.cpp PROPERTIES COMPILE_OPTIONS -fopenmp SKIP_PRECOMPILE_HEADERS ON)
  target_link_options(faults_master PRIVATE -fopenmp)
endif()

tutti_test(faults LINK tutti::tutti SOURCES
  chaos.cpp commits.cpp deaths.cpp ends.cpp limits.cpp memory.cpp processes.cpp soak.cpp stalls.cpp
  throws.cpp)
add_dependencies(faults_test faults_master)
tutti_test_shared(faults faults_test --test-case=chaos*)
