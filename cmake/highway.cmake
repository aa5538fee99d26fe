# Provides the target hwy::hwy: Highway, the library for the CPU's vector instructions. If the
# system lacks version 1 or later, Highway is downloaded and linked into libtutti.
find_package(hwy 1.0 QUIET)
if(NOT TARGET hwy::hwy)
  message(STATUS "tutti: Highway 1.0 or later is not installed, so it is fetched")
  include(FetchContent)
  # SOURCE_SUBDIR names a folder that does not exist, so that Highway's own build, tests and
  # installation are left out.
  FetchContent_Declare(highway GIT_REPOSITORY https://github.com/google/highway.git
    GIT_TAG 1.2.0 GIT_SHALLOW ON SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(highway)
  set(sources abort.cc per_target.cc print.cc targets.cc)
  list(TRANSFORM sources PREPEND ${highway_SOURCE_DIR}/hwy/)
  add_library(tutti_highway STATIC ${sources})
  target_include_directories(tutti_highway SYSTEM PUBLIC ${highway_SOURCE_DIR})
  set_target_properties(tutti_highway PROPERTIES POSITION_INDEPENDENT_CODE ON)
  add_library(hwy::hwy ALIAS tutti_highway)
endif()
