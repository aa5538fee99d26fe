if(TUTTI_SANITIZE)  # They take minutes there, and run the kernels that the first derivatives do.
  set(left_out "-tce=every second derivative*")
endif()
tutti_test(ops LINK tutti::tutti ARGS ${left_out} SOURCES
  axis_cases.cpp elementwise_cases.cpp layer_cases.cpp linear_algebra_cases.cpp math_cases.cpp
  movement_cases.cpp ordering_cases.cpp sequence_cases.cpp subscript_cases.cpp
  transformer_cases.cpp window_cases.cpp
  accuracy_test.cpp distributions_test.cpp edges_test.cpp layer_rules_test.cpp
  linear_algebra_test.cpp rules_test.cpp subscript_rules_test.cpp table_test.cpp tensor.cpp)
target_compile_definitions(ops_test PRIVATE OPS_HEADER="${PROJECT_SOURCE_DIR}/include/tutti/ops.hpp")
tutti_test_shared(ops ops_test)
