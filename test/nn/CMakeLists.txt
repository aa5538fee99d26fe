tutti_test(nn SOURCES checkpoint.cpp layers.cpp module.cpp optimizer.cpp LINK tutti::tutti)
