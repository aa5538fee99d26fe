# The functions that define how every target of the project is compiled and linked.

# Gives a target the project's warnings and sanitizers. Nothing here reaches a parent project.
function(tutti_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD ${TUTTI_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 16)
  # -O3 doubles the build time and pays only in kernels, which ask for it themselves.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra $<$<BOOL:${TUTTI_WERROR}>:-Werror> $<$<CONFIG:Release>:-O2>
    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  target_link_libraries(${target} PRIVATE Threads::Threads)  # Part of glibc only from 2.34 on.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # Clang warns of a deprecated function that libstdc++'s own stable_sort calls, and of each loop
    # that was declared safe to vectorise but cannot be.
    target_compile_options(${target} PRIVATE -Wno-deprecated-declarations -Wno-pass-failed)
  endif()
  if(TUTTI_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${TUTTI_SANITIZE})
  endif()
endfunction()

# These headers are precompiled, since most of a file's compile time would go to them.
set(tutti_common_headers
  <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex>
  <optional> <span> <sstream> <string> <unordered_map> <variant> <vector>)

# Makes a program reuse the header that `owner` has precompiled. That was compiled with -fPIC, so
# the program must be too, and not with -fPIE.
function(tutti_share_header target owner)
  target_precompile_headers(${target} REUSE_FROM ${owner})
  target_compile_options(${target} PRIVATE -fPIC)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endfunction()

# Configures a test or an example. Those leave the work to the library, so they are built with -O0
# and share one precompiled header.
function(tutti_configure_unoptimised target)
  if(NOT TARGET tutti_unoptimised)
    file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
    add_library(tutti_unoptimised OBJECT ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
    tutti_configure(tutti_unoptimised)
    set_target_properties(tutti_unoptimised PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_compile_options(tutti_unoptimised PRIVATE -O0)
    target_precompile_headers(tutti_unoptimised PRIVATE
      ${tutti_common_headers} <fstream> <iostream> <random> <set> <thread>
      ${PROJECT_SOURCE_DIR}/include/tutti/tutti.hpp)
    target_include_directories(tutti_unoptimised PRIVATE ${PROJECT_SOURCE_DIR}/include)
  endif()
  tutti_configure(${target})
  target_compile_options(${target} PRIVATE -O0)
  tutti_share_header(${target} tutti_unoptimised)
endfunction()

# tutti_layer(name SOURCES ... USES ... [OWN_FLAGS]) adds the static library tutti_<name>, which
# becomes part of libtutti. USES names the layers that it may call. OWN_FLAGS is for a layer whose
# compiler flags rule out the shared precompiled header.
function(tutti_layer name)
  cmake_parse_arguments(arg "OWN_FLAGS" "" "SOURCES;USES" ${ARGN})
  add_library(tutti_${name} STATIC ${arg_SOURCES})
  tutti_configure(tutti_${name})
  target_include_directories(tutti_${name} PUBLIC
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM arg_USES PREPEND tutti_)
  target_link_libraries(tutti_${name} PUBLIC ${arg_USES})
  if(name STREQUAL core)
    target_precompile_headers(tutti_core PRIVATE ${tutti_common_headers})
  elseif(NOT arg_OWN_FLAGS)
    target_precompile_headers(tutti_${name} REUSE_FROM tutti_core)
  endif()
  set_property(GLOBAL APPEND PROPERTY tutti_layers tutti_${name})
endfunction()

# Configures libtutti or a plugin: each exports only what exports.map lists, and all are built into
# one folder.
function(tutti_configure_library target)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  tutti_configure(${target})
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES
    LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH_USE_LINK_PATH ON)  # For dependencies outside the system's folders.
endfunction()

# Adds libtutti, the shared library that users link, from all the layers.
function(tutti_link_layers)
  get_property(layers GLOBAL PROPERTY tutti_layers)
  list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  add_library(tutti SHARED ${objects})
  add_library(tutti::tutti ALIAS tutti)
  tutti_configure_library(tutti)
  set_target_properties(tutti PROPERTIES LINKER_LANGUAGE CXX)
  if(NOT SKBUILD)  # A wheel has no symbolic links, and would hold the library three times.
    set_target_properties(tutti PROPERTIES
      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  endif()
  target_link_libraries(tutti PRIVATE ${layers})
  target_include_directories(tutti PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  # Nothing links a plugin, so without this dependency, building only a program would build none.
  get_directory_property(plugins DIRECTORY plugins BUILDSYSTEM_TARGETS)
  if(plugins)
    add_dependencies(tutti ${plugins})
  endif()
endfunction()
