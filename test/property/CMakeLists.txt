tutti_test(property SOURCES collectives_test.cpp graphs_test.cpp wide_graphs_test.cpp
  LINK tutti::tutti)
tutti_test_shared(property property_test)
