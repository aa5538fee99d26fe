find_package(nlohmann_json 3.9 REQUIRED)
# Debian's CMake package for libzip refers to programs that libzip-dev does not bring.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(libisal REQUIRED IMPORTED_TARGET GLOBAL libisal)

tutti_layer(io USES core SOURCES
  atomic_file.cpp cifar.cpp destination.cpp idx.cpp input.cpp json.cpp model_files.cpp npy.cpp npz.cpp
  safetensors.cpp save_npz.cpp)
target_link_libraries(tutti_io PRIVATE nlohmann_json::nlohmann_json PkgConfig::libisal PkgConfig::libzip)
