tutti_test(ops LINK tutti::tutti SOURCES
  accuracy_test.cpp distributions_test.cpp math_cases.cpp ordering_cases.cpp subscript_cases.cpp
  subscript_rules_test.cpp
  axis_cases.cpp edges_test.cpp elementwise_cases.cpp layer_cases.cpp layer_rules_test.cpp movement_cases.cpp
  linear_algebra_cases.cpp linear_algebra_test.cpp
  rules_test.cpp table_test.cpp tensor.cpp)
target_compile_definitions(ops_test PRIVATE OPS_HEADER="${PROJECT_SOURCE_DIR}/include/tutti/ops.hpp")
