find_package(ZLIB REQUIRED)
# Debian's CMake package for libzip refers to programs that libzip-dev does not bring.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

tutti_layer(io SOURCES atomic_file.cpp idx.cpp input.cpp npy.cpp npz.cpp USES core)
target_link_libraries(tutti_io PRIVATE ZLIB::ZLIB PkgConfig::libzip)
