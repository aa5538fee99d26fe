tutti_test(compile SOURCES channels_last_test.cpp placement_test.cpp schedule_test.cpp LINK tutti_compile)
