# Part of the CUDA plugin. It takes only NCCL's header, and loads the library when it runs.
find_package(CUDAToolkit REQUIRED QUIET)
find_path(TUTTI_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT TUTTI_NCCL_INCLUDE_DIR)
  message(STATUS "No nccl.h: collectives between GPUs will be staged through the host")
  return()
endif()

add_library(tutti_nccl STATIC communicator.cpp fixups.cpp session.cpp)
tutti_configure(tutti_nccl)
target_precompile_headers(tutti_nccl REUSE_FROM tutti_core)
target_include_directories(tutti_nccl SYSTEM PUBLIC ${TUTTI_NCCL_INCLUDE_DIR})
target_compile_definitions(tutti_nccl INTERFACE TUTTI_HAVE_NCCL)
target_link_libraries(tutti_nccl PUBLIC tutti_cuda_parts)
