tutti_test(compile LINK tutti_compile SOURCES
  channels_last_test.cpp dim_test.cpp graph_test.cpp placement_test.cpp schedule_test.cpp)
