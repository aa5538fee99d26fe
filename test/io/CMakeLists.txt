find_package(ZLIB REQUIRED)

tutti_test(io SOURCES cifar.cpp damage.cpp mapped.cpp read.cpp safetensors.cpp safety.cpp write.cpp
  LINK tutti_io ZLIB::ZLIB)
target_compile_definitions(io_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
