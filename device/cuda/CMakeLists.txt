# The plugin needs only headers from the toolkit. It loads NVIDIA's libraries at run time.
find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA Toolkit 12.1 or later: tutti will run on the CPU alone")
  return()
endif()

# The toolkit has neither cuDNN nor NCCL. Their headers are sought where their libraries will be.
set(hints ${CUDAToolkit_INCLUDE_DIRS})
if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND hints $ENV{CONDA_PREFIX}/include)
endif()
find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  list(APPEND hints ${Python3_SITELIB}/nvidia/cudnn/include ${Python3_SITELIB}/nvidia/nccl/include)
endif()
find_path(TUTTI_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${hints})  # New in cuDNN 9.
find_path(TUTTI_NCCL_INCLUDE_DIR nccl.h HINTS ${hints})
if(NOT TUTTI_CUDNN_INCLUDE_DIR OR NOT TUTTI_NCCL_INCLUDE_DIR)
  set(major ${CUDAToolkit_VERSION_MAJOR})
  message(WARNING "tutti will run on the CPU alone: GPUs need the headers of cuDNN 9 "
    "(${TUTTI_CUDNN_INCLUDE_DIR}) and NCCL (${TUTTI_NCCL_INCLUDE_DIR}). "
    "`pip install nvidia-cudnn-cu${major} nvidia-nccl-cu${major}` gives both.")
  return()
endif()

add_library(tutti_cuda_parts STATIC
  api.cpp biased_matmul.cpp blas.cpp claim.cpp compiler.cpp context.cpp device.cpp dnn.cpp dnn_algorithms.cpp
  dnn_api.cpp library.cpp pinning.cpp search_path.cpp streams.cpp
  kernels/attention.cpp kernels/tensor_cores.cpp
  kernels/call.cpp kernels/depthwise.cpp kernels/elementwise.cpp kernels/reductions.cpp kernels/images.cpp
  kernels/indexing.cpp kernels/lstm.cpp kernels/multi_tensor.cpp kernels/program_source.cpp
  kernels/rows.cpp kernels/simple.cpp kernels/sorting.cpp)
tutti_configure(tutti_cuda_parts)
target_precompile_headers(tutti_cuda_parts REUSE_FROM tutti_core)
target_include_directories(tutti_cuda_parts SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${TUTTI_CUDNN_INCLUDE_DIR})
target_link_libraries(tutti_cuda_parts PUBLIC tutti_device tutti_io ${CMAKE_DL_LIBS})
set_source_files_properties(search_path.cpp PROPERTIES
  COMPILE_DEFINITIONS TUTTI_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
