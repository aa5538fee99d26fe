cmake_minimum_required(VERSION 3.22)
project(tutti VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Runs a function written for one device on every GPU or core")

option(TUTTI_BUILD_COMMAND "Build the tutti command" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_BUILD_TESTS "Build the tests and examples, and the command" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_BUILD_PYTHON "Build the Python package; see docs/python.md" OFF)
option(TUTTI_UNITY_BUILD "Compile each target's files together: far faster from cold" ON)
option(TUTTI_WERROR "Treat warnings as errors" OFF)
set(TUTTI_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
endif()

include(GNUInstallDirs)
include(cmake/targets.cmake)
if(TUTTI_BUILD_TESTS)
  enable_testing()
endif()

find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Eigen3 REQUIRED NO_MODULE)  # No version: asking for 3.4 would rule out Eigen 5.
find_package(Threads REQUIRED)
include(cmake/highway.cmake)

# Each folder is a layer of libtutti, or holds its plugins, and may use only the folders before it.
foreach(folder core io shmem compile device collectives hosts plugins worker master repl nn)
  add_subdirectory(${folder})
endforeach()
tutti_link_layers()

if(TUTTI_BUILD_COMMAND OR TUTTI_BUILD_TESTS)
  add_subdirectory(apps)
endif()
if(TUTTI_BUILD_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/packages.cmake)
endif()
if(TUTTI_BUILD_TESTS)
  add_subdirectory(test)
endif()
