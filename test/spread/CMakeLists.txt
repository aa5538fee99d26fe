tutti_test(spread LINK tutti::tutti SOURCES
  all_to_all_test.cpp holders_test.cpp mixture_test.cpp pipeline_test.cpp shared_step_test.cpp)
