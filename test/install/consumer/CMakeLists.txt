# A user's project. Each .cpp file in the folder PROGRAMS is a program. It fetches tutti from
# TUTTI_URL if that is set, and otherwise finds an installed one.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
enable_testing()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_LIBDIR lib)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libraries)

if(TUTTI_URL)
  include(FetchContent)
  FetchContent_Declare(tutti GIT_REPOSITORY ${TUTTI_URL} GIT_TAG ${TUTTI_TAG})
  FetchContent_MakeAvailable(tutti)
else()
  find_package(tutti 0.1 REQUIRED)
endif()

file(GLOB sources ${PROGRAMS}/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tutti::tutti)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY programs INSTALL_RPATH $ORIGIN/../lib)
  install(TARGETS ${name} DESTINATION programs)
endforeach()
