tutti_test(core SOURCES archive.cpp array.cpp dtype.cpp machine.cpp LINK tutti_core)
