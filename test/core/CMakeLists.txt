tutti_test(core SOURCES archive.cpp array.cpp machine.cpp LINK tutti_core)
