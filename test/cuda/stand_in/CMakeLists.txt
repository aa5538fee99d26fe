# stand_in(name version SOURCE...) adds lib<name>.so.<version>, as NVIDIA names that library.
set(stand_ins)
function(stand_in name version)
  set(target tutti_stand_in_${name})
  add_library(${target} SHARED ${ARGN})
  tutti_configure(${target})
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET default OUTPUT_NAME ${name} SOVERSION ${version})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${TUTTI_CUDNN_INCLUDE_DIR} ${TUTTI_NCCL_INCLUDE_DIR})
  set(stand_ins ${stand_ins} ${target} PARENT_SCOPE)
endfunction()

stand_in(cuda 1 contexts.cpp kernels.cpp memory.cpp streams.cpp)
stand_in(nvrtc ${CUDAToolkit_VERSION_MAJOR} nvrtc.cpp)
stand_in(cublas ${CUDAToolkit_VERSION_MAJOR} cublas.cpp)
stand_in(cudnn 9 cudnn.cpp)
stand_in(nccl 2 nccl.cpp)
set(stand_ins ${stand_ins} PARENT_SCOPE)

target_compile_definitions(tutti_stand_in_cuda PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  KERNEL_RUNTIME="${CMAKE_CURRENT_SOURCE_DIR}/kernel_runtime.hpp")
target_link_libraries(tutti_stand_in_cuda PRIVATE ${CMAKE_DL_LIBS})
foreach(name cublas cudnn nccl)
  target_link_libraries(tutti_stand_in_${name} PRIVATE tutti_stand_in_cuda)
endforeach()
foreach(name cuda nvrtc nccl)
  target_compile_options(tutti_stand_in_${name} PRIVATE -Og)
endforeach()
target_compile_options(tutti_stand_in_cublas PRIVATE -O3)
# NCCL's opaque types are defined from private ones, in what a unity build makes an included file.
target_compile_options(tutti_stand_in_nccl PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# What the stand-in for cuDNN does not define is found in the real one.
find_library(TUTTI_CUDNN_GRAPH_LIBRARY NAMES cudnn_graph libcudnn_graph.so.9 REQUIRED
  HINTS ${TUTTI_CUDNN_INCLUDE_DIR}/../lib ${CUDAToolkit_LIBRARY_DIR})
target_link_libraries(tutti_stand_in_cudnn PRIVATE
  -Wl,--no-as-needed ${TUTTI_CUDNN_GRAPH_LIBRARY} ${CMAKE_DL_LIBS})
