tutti_test(nn SOURCES checkpoint.cpp layers.cpp module.cpp optimizer.cpp source_lines.cpp training.cpp
  LINK tutti::tutti)
tutti_test_shared(nn nn_test)
