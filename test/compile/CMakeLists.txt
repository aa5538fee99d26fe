tutti_test(compile SOURCES schedule_test.cpp LINK tutti_compile)
