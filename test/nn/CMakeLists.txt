tutti_test(nn SOURCES checkpoint.cpp layers.cpp module.cpp optimizer.cpp training.cpp
  LINK tutti::tutti)
