tutti_test(team LINK tutti::tutti SOURCES
  batch_test.cpp cancel_test.cpp combine_test.cpp extents_test.cpp in_place_test.cpp
  logits_test.cpp lookups_test.cpp misuse_test.cpp mixing_test.cpp moments_test.cpp
  one_device_test.cpp plans_test.cpp random_test.cpp scan_test.cpp user_code_test.cpp
  variables_test.cpp views_test.cpp)

# These measure host memory, so they are of no use on another device.
tutti_test(memory SOURCES memory_test.cpp LINK tutti::tutti)
if(NOT TUTTI_SANITIZE)  # A sanitizer has an operator new of its own.
  tutti_test(allocations SOURCES allocations_test.cpp LINK tutti::tutti)
endif()
tutti_test_shared(team team_test)
