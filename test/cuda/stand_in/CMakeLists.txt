add_library(tutti_stand_in SHARED
  contexts.cpp cublas.cpp kernels.cpp memory.cpp nvrtc.cpp streams.cpp)
tutti_configure(tutti_stand_in)
set_target_properties(tutti_stand_in PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(tutti_stand_in PRIVATE -Og)
set_source_files_properties(cublas.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(tutti_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(tutti_stand_in SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(tutti_stand_in PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  KERNEL_RUNTIME="${CMAKE_CURRENT_SOURCE_DIR}/kernel_runtime.hpp")
# NCCL's opaque types are defined from private ones, in what a unity build makes an included file.
target_compile_options(tutti_stand_in PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(tutti_stand_in PRIVATE ${CMAKE_DL_LIBS})

set(major ${CUDAToolkit_VERSION_MAJOR})
set(names libcuda.so.1 libnvrtc.so.${major} libcublas.so.${major})
if(TUTTI_NCCL_INCLUDE_DIR)
  target_sources(tutti_stand_in PRIVATE nccl.cpp)
  target_include_directories(tutti_stand_in SYSTEM PRIVATE ${TUTTI_NCCL_INCLUDE_DIR})
  list(APPEND names libnccl.so.2)
endif()
foreach(name IN LISTS names)
  file(CREATE_LINK libtutti_stand_in.so ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

# cuDNN's part is a library of its own, since what it does not define is found in the real one.
set(stand_ins tutti_stand_in)
if(TUTTI_CUDNN_INCLUDE_DIR)
  add_library(tutti_stand_in_cudnn SHARED cudnn.cpp)
  tutti_configure(tutti_stand_in_cudnn)
  set_target_properties(tutti_stand_in_cudnn PROPERTIES
    CXX_VISIBILITY_PRESET default OUTPUT_NAME cudnn SOVERSION 9)
  target_include_directories(tutti_stand_in_cudnn PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(tutti_stand_in_cudnn SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${TUTTI_CUDNN_INCLUDE_DIR})
  target_link_libraries(tutti_stand_in_cudnn PRIVATE tutti_stand_in)
  foreach(part cnn ops)
    find_library(TUTTI_CUDNN_${part}_LIBRARY NAMES cudnn_${part} libcudnn_${part}.so.9 REQUIRED
      HINTS ${TUTTI_CUDNN_INCLUDE_DIR}/../lib ${CUDAToolkit_LIBRARY_DIR})
    target_link_libraries(tutti_stand_in_cudnn PRIVATE ${TUTTI_CUDNN_${part}_LIBRARY})
  endforeach()
  list(APPEND stand_ins tutti_stand_in_cudnn)
endif()
set(stand_ins ${stand_ins} PARENT_SCOPE)
