tutti_test(nn SOURCES module.cpp optimizer.cpp LINK tutti::tutti)
