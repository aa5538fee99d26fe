tutti_test(nn LINK tutti::tutti SOURCES
  batches.cpp checkpoint.cpp fine_tuning.cpp layers.cpp module.cpp optimizer.cpp pytorch.cpp
  source_lines.cpp training.cpp)
target_compile_definitions(nn_test PRIVATE TUTTI_GOLDEN="${CMAKE_CURRENT_SOURCE_DIR}/golden.txt")
tutti_test_shared(nn nn_test)
