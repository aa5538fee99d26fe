# The plugin takes only headers from the toolkit. It loads NVIDIA's libraries when it runs.
find_package(CUDAToolkit 12.1 QUIET GLOBAL)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA Toolkit 12.1 or later: tutti will run on the CPU alone")
  return()
endif()

add_library(tutti_cuda_parts STATIC
  api.cpp blas.cpp compiler.cpp context.cpp device.cpp lanes.cpp pinning.cpp
  kernels/call.cpp kernels/elementwise.cpp kernels/folds.cpp kernels/images.cpp
  kernels/indexing.cpp kernels/lstm.cpp kernels/simple.cpp)
tutti_configure(tutti_cuda_parts)
target_precompile_headers(tutti_cuda_parts REUSE_FROM tutti_core)
target_include_directories(tutti_cuda_parts SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tutti_cuda_parts PUBLIC tutti_device tutti_io ${CMAKE_DL_LIBS})
set_source_files_properties(api.cpp PROPERTIES
  COMPILE_DEFINITIONS TUTTI_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")

find_path(TUTTI_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})  # New in 9.
if(TUTTI_CUDNN_INCLUDE_DIR)
  target_sources(tutti_cuda_parts PRIVATE dnn.cpp)
  target_include_directories(tutti_cuda_parts SYSTEM PUBLIC ${TUTTI_CUDNN_INCLUDE_DIR})
  target_compile_definitions(tutti_cuda_parts INTERFACE TUTTI_HAVE_CUDNN)
else()
  target_sources(tutti_cuda_parts PRIVATE no_dnn.cpp)
  message(STATUS "No cuDNN 9: conv2d on GPUs will use plain kernels, which are far slower")
endif()
