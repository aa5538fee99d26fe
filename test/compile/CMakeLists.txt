tutti_test(compile LINK tutti_compile SOURCES
  channels_last_test.cpp dim_test.cpp graph_test.cpp placement_test.cpp schedule_test.cpp)
tutti_test(partition SOURCES partition_test.cpp LINK tutti_compile tutti_device_cpu tutti_work_cases)
